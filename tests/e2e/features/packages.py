"""Small packages of our own, for runtimes."""

import shutil
import zipfile


def wheel(folder, name, files, version="1.0"):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        "Provides-Extra: fast\nRequires-Dist: inflection; extra == 'fast'\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
        archive.writestr(f"{info}/RECORD", "".join(f"{n},,\n" for n in [*files, f"{info}/RECORD"]))
    return f"./{path.name}"


def cxx_source_archive(folder):
    (project := folder / "fast-1.0").mkdir()
    (project / "fast.cpp").write_text(
        "#include <Python.h>\n#include <cmath>\n#include <string>\n"
        "static std::string doc = std::to_string(std::lround(41.9));\n"
        'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", doc.c_str(), -1, 0};\n'
        "PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }\n"
    )
    (project / "setup.py").write_text(
        "import setuptools as s\n"
        "s.setup(name='fast', version='1.0', ext_modules=[s.Extension('fast', ['fast.cpp'])])\n"
    )
    shutil.make_archive(project, "gztar", folder, project.name)
    return "./fast-1.0.tar.gz"
