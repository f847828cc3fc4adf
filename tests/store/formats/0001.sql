-- A store of format 0001, as sqlite3 dumps it. Once the format is released, this file never changes.
BEGIN TRANSACTION;
CREATE TABLE autoforge_format (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT autoforge_format_pkc PRIMARY KEY (version_num)
);
INSERT INTO "autoforge_format" VALUES('0001');
CREATE TABLE clock (
	stamp BIGINT NOT NULL
);
INSERT INTO "clock" VALUES(1798212604566668);
CREATE TABLE definitions (
	"key" TEXT NOT NULL,
	record TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "definitions" VALUES('3489939dac54','{"name": "rms_norm"}');
CREATE TABLE entries (
	run TEXT NOT NULL,
	kernel TEXT NOT NULL,
	stamp BIGINT NOT NULL,
	origin TEXT NOT NULL,
	trusted BOOLEAN NOT NULL,
	path TEXT,
	pythonpath TEXT NOT NULL,
	parents TEXT NOT NULL,
	PRIMARY KEY (run, kernel),
	FOREIGN KEY(run) REFERENCES runs (id),
	FOREIGN KEY(kernel) REFERENCES kernels (id)
);
INSERT INTO "entries" VALUES('48b810c8a72945c6bbcfbd6d931e71b9','265d6efa54f2',1798212604353087,'user',0,NULL,'[]','[]');
CREATE TABLE environments (
	"key" TEXT NOT NULL,
	record TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "environments" VALUES('f62711bebece','{"gpu":{"name":"NVIDIA H100","target":"sm90","sms":132,"shared_per_block":232448,"threads_per_sm":2048,"memory":85899345920,"l2":52428800},"timed":true,"torch":"2.11","triton":"3.6","warm_l2":false}');
CREATE TABLE journal (
	run TEXT NOT NULL,
	number INTEGER NOT NULL,
	stamp BIGINT NOT NULL,
	created DOUBLE NOT NULL,
	kind TEXT NOT NULL,
	record TEXT NOT NULL,
	PRIMARY KEY (run, number),
	FOREIGN KEY(run) REFERENCES runs (id)
);
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',5,1798212604566662,1.79821260456574892995e+09,'request','{"id":"1","model":"openai/m","brief":{"role":"draft","parents":[],"idea":null,"repairs":null,"guidance":null,"lessons":[]},"system":"rules","prompt":"write a kernel","batch":""}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',6,1798212604566663,1.79821260456585025784e+09,'reply','{"request":"1","text":"a reply","ending":"complete","detail":null,"usage":{"input":10,"output":5,"cache_read":0,"cache_write":0,"estimated":false},"usd":0.25,"seconds":0.0}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',7,1798212604566664,1.79821260456590127944e+09,'attempt','{"request":"1","kernel":"265d6efa54f2","summary":"wider loads","problem":null,"repairable":false}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',8,1798212604566665,1.79821260456592106821e+09,'appraisal','{"request":"1","status":"passed","reason":null,"timed":true,"speedup":1.2,"reward":0.5,"lessons":[]}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',9,1798212604566666,1.79821260456594538687e+09,'idea','{"id":"i","kernel":"265d6efa54f2","bottleneck":"memory","change":"wider loads","expected_speedup":1.5,"parent":null}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',10,1798212604566667,1.79821260456596660609e+09,'lesson','{"id":"l","text":"wide loads paid"}');
INSERT INTO "journal" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',11,1798212604566668,1.79821260456597948078e+09,'guidance','{"id":"g","text":"be bold","parent":null}');
CREATE TABLE kernels (
	id TEXT NOT NULL,
	source TEXT NOT NULL,
	imports TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "kernels" VALUES('265d6efa54f2','"# a kernel"','{"files":{},"packages":{}}');
CREATE TABLE results (
	run TEXT NOT NULL,
	number INTEGER NOT NULL,
	stamp BIGINT NOT NULL,
	created DOUBLE NOT NULL,
	kind TEXT NOT NULL,
	kernel TEXT,
	workload TEXT,
	trusted BOOLEAN,
	status TEXT,
	stage TEXT,
	reason TEXT,
	us DOUBLE,
	high DOUBLE,
	slot TEXT,
	cell TEXT,
	record TEXT NOT NULL,
	PRIMARY KEY (run, number),
	FOREIGN KEY(run) REFERENCES runs (id),
	FOREIGN KEY(kernel) REFERENCES kernels (id)
);
INSERT INTO "results" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',0,1798212604353088,1.79821260351041579245e+09,'climb','265d6efa54f2',NULL,NULL,'passed',NULL,NULL,NULL,NULL,NULL,NULL,'{"variant":{"kernel":"265d6efa54f2","config":{"A":1,"B":1,"MODE":"x"}},"verdict":{"status":"passed","stage":null,"reason":null},"region":{"dtype":["bfloat16","float16"]},"trusted":false,"interface":{"space":{"A":[1,2,4,8,16,32],"B":[1,2,3,4],"MODE":["x","y"]},"default":{"A":1,"B":1,"MODE":"x"},"has_backward":false,"own":{},"listed":[]},"stages":[],"left_for_gpu":[],"notes":[],"seed":0,"tolerance_used":0.0,"kind":"climb"}');
INSERT INTO "results" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',1,1798212604426532,1.79821260442565202712e+09,'trial','265d6efa54f2','[{"M":4096,"N":4096,"dtype":"bfloat16","eps":1e-06},"forward",0,1]',0,'passed',NULL,NULL,20.0,2.00999999999999978683e+01,'265d6efa54f232d360f25666e5d1b4a6c552','7e12cd5f2807','{"variant":{"kernel":"265d6efa54f2","config":{"A":1,"B":1,"MODE":"x"}},"verdict":{"status":"passed","stage":null,"reason":null},"workload":"[{\"M\":4096,\"N\":4096,\"dtype\":\"bfloat16\",\"eps\":1e-06},\"forward\",0,1]","trusted":false,"launches":[{"name":"k","grid":[1024,1,1],"warps":4,"registers":32,"spills":0,"shared":0,"occupancy":1.0,"waves":2.0,"loads":"plain","matrix":"none","persistent":false,"tf32":false,"gluon":false,"bytes":0}],"timing":{"us":20,"low":19.9,"high":20.099999999999998,"samples":9,"timer":"profiler","graph":true,"host_us":null,"launch_us":[]},"code":"","compile_seconds":0.0,"kind":"trial"}');
INSERT INTO "results" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',2,1798212604466319,1.79821260446562194825e+09,'trial','265d6efa54f2','[{"M":4096,"N":4096,"dtype":"bfloat16","eps":1e-06},"forward",0,1]',0,'passed',NULL,NULL,10.0,1.00499999999999989341e+01,'265d6efa54f249517f751fbbe5d1b4a6c552','7e12cd5f2807','{"variant":{"kernel":"265d6efa54f2","config":{"A":2,"B":1,"MODE":"x"}},"verdict":{"status":"passed","stage":null,"reason":null},"workload":"[{\"M\":4096,\"N\":4096,\"dtype\":\"bfloat16\",\"eps\":1e-06},\"forward\",0,1]","trusted":false,"launches":[{"name":"k","grid":[1024,1,1],"warps":4,"registers":32,"spills":0,"shared":0,"occupancy":1.0,"waves":2.0,"loads":"plain","matrix":"none","persistent":false,"tf32":false,"gluon":false,"bytes":0}],"timing":{"us":10,"low":9.95,"high":10.049999999999999,"samples":9,"timer":"profiler","graph":true,"host_us":null,"launch_us":[]},"code":"","compile_seconds":0.0,"kind":"trial"}');
INSERT INTO "results" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',3,1798212604490266,1.79821260448958539961e+09,'race',NULL,'[{"M":4096,"N":4096,"dtype":"bfloat16","eps":1e-06},"forward",0,1]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"workload":"[{\"M\":4096,\"N\":4096,\"dtype\":\"bfloat16\",\"eps\":1e-06},\"forward\",0,1]","entrants":[{"variant":{"kernel":"265d6efa54f2","config":{"A":1,"B":1,"MODE":"x"}},"timing":{"us":20,"low":19.9,"high":20.099999999999998,"samples":9,"timer":"profiler","graph":true,"host_us":null,"launch_us":[]},"verdict":{"status":"passed","stage":null,"reason":null}}],"peers":[{"name":"eager","role":"baseline","timing":{"us":50.0,"low":49.75,"high":50.24999999999999,"samples":9,"timer":"profiler","graph":true,"host_us":null,"launch_us":[]},"note":null}],"rivals_key":"20e4719e459e","card_was_shared":false,"roofline":null,"kind":"race"}');
INSERT INTO "results" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',4,1798212604530227,1.7982126045296173096e+09,'counters','265d6efa54f2','[{"M":4096,"N":4096,"dtype":"bfloat16","eps":1e-06},"forward",0,1]',NULL,'passed',NULL,NULL,NULL,NULL,NULL,NULL,'{"variant":{"kernel":"265d6efa54f2","config":{"A":1,"B":1,"MODE":"x"}},"verdict":{"status":"passed","stage":null,"reason":null},"workload":"[{\"M\":4096,\"N\":4096,\"dtype\":\"bfloat16\",\"eps\":1e-06},\"forward\",0,1]","launches":[{"dram":0.5}],"kind":"counters"}');
CREATE TABLE runs (
	id TEXT NOT NULL,
	stamp BIGINT NOT NULL,
	started DOUBLE NOT NULL,
	command TEXT NOT NULL,
	task TEXT NOT NULL,
	task_path TEXT NOT NULL,
	definition TEXT NOT NULL,
	environment TEXT NOT NULL,
	timeout DOUBLE NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(definition) REFERENCES definitions ("key"),
	FOREIGN KEY(environment) REFERENCES environments ("key")
);
INSERT INTO "runs" VALUES('48b810c8a72945c6bbcfbd6d931e71b9',1798212604353086,1.79821260351060223576e+09,'optimize','rms_norm','"/project/task.yaml"','3489939dac54','f62711bebece',20.0);
CREATE INDEX ix_runs_task ON runs (task);
CREATE INDEX ix_results_stamp ON results (stamp);
CREATE INDEX ix_results_gists ON results (run, kind, status, stamp, slot, trusted, cell, us, high);
COMMIT;
