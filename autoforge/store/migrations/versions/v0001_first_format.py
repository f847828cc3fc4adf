"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    for name in ("environments", "definitions"):
        op.create_table(name, sa.Column("key", sa.Text, primary_key=True), _text("record"))
    op.create_table("kernels", sa.Column("id", sa.Text, primary_key=True), _text("source"), _text("imports"))
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("started", sa.Float, nullable=False),
        _text("command"),
        _text("task"),
        _text("task_path"),
        _text("definition", sa.ForeignKey("definitions.key")),
        _text("environment", sa.ForeignKey("environments.key")),
        sa.Column("timeout", sa.Float, nullable=False),
    )
    op.create_table(
        "entries",
        _text("run", sa.ForeignKey("runs.id")),
        _text("kernel", sa.ForeignKey("kernels.id")),
        _text("origin"),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("path", sa.Text),
        _text("pythonpath"),
        _text("parents"),
        sa.PrimaryKeyConstraint("run", "kernel"),
    )
    op.create_table(
        "results",
        _text("run", sa.ForeignKey("runs.id")),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("created", sa.Float, nullable=False),
        _text("kind"),
        sa.Column("kernel", sa.Text, sa.ForeignKey("kernels.id")),
        sa.Column("workload", sa.Text),
        sa.Column("status", sa.Text),
        sa.Column("us", sa.Float),
        _text("record"),
        sa.PrimaryKeyConstraint("run", "number"),
    )
    op.create_table(
        "journal",
        _text("run", sa.ForeignKey("runs.id")),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("created", sa.Float, nullable=False),
        _text("kind"),
        _text("record"),
        sa.PrimaryKeyConstraint("run", "number"),
    )
    op.create_index("ix_runs_task", "runs", ["task"])
    op.create_index("ix_results_kernel", "results", ["kernel"])


def _text(name: str, *constraints: sa.ForeignKey) -> sa.Column[str]:
    return sa.Column(name, sa.Text, *constraints, nullable=False)
