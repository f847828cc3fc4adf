import codecs

import numpy

from autoforge.kernel import Kernel
from tests.project import KERNEL


def read(project):
    return Kernel.read(project.folder / "kernel.py", [project.folder / "lib"], origin="user", trusted=True)


def test_the_id_follows_imports_of_imports(project):
    project.write("kernel.py", "import numpy\nfrom tools import tiles\n" + KERNEL)
    project.write("lib/tools/__init__.py", "")
    project.write("lib/tools/tiles.py", "from .sizes import BLOCK\n")
    project.write("lib/tools/sizes.py", "BLOCK = 64\n")
    project.write("lib/tools/unused.py", "")
    kernel = read(project)
    assert sorted(kernel.imports.files) == ["tools/__init__.py", "tools/sizes.py", "tools/tiles.py"]
    assert kernel.imports.packages == {"numpy": numpy.__version__}
    project.write("lib/tools/unused.py", "# edited\n")
    assert not kernel.was_edited()
    project.edit("lib/tools/sizes.py", "64", "128")
    assert kernel.was_edited()


def test_the_id_ignores_how_the_file_was_saved(project):
    clean = read(project)
    clean.path.write_bytes(codecs.BOM_UTF8 + KERNEL.replace("\n", "\r\n").encode())
    assert read(project).id == clean.id


def test_a_file_that_is_gone_was_not_edited(project):
    kernel = read(project)
    kernel.path.unlink()
    assert not kernel.was_edited()
