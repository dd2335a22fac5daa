"""Each way to use Planish from outside the checkout gives a program that answers a question."""

import json
import re
import shutil

import pytest
from command import BUILD, ROOT, planish
from installed import attempt, files_in, make, need, run

QUESTION = "What is the capital of France?"
FIRST_GRAPH = "39.0 52.0, 25.0 60.0\n"
NO_PKG_CONFIG = "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"


@pytest.fixture(scope="module")
def version():
    header = (ROOT / "include/planish/version.h").read_text()
    return ".".join(re.findall(r"#define PLN_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header))


@pytest.fixture(scope="module")
def answers(real_model):
    return lambda *command: "Paris" in run(*command, real_model, QUESTION, cwd="/")


@pytest.fixture
def project(tmp_path):
    for name in ("chat.c", "first_graph.c"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    return tmp_path


def planish_libraries(program):
    """The folder that each of our shared libraries is loaded from."""
    found = re.findall(r"(libplanish\S*) => (\S+)/libplanish", run("ldd", program))
    return {name.split(".")[0]: (program.parent / folder).resolve() for name, folder in found}


def lib(prefix):
    return next(prefix.glob("**/libplanish.so")).parent.resolve()


def loads_from(program, folder):
    return planish_libraries(program) == {"libplanish": folder, "libplanish-lm": folder}


def test_the_command_runs_from_a_moved_prefix(prefix, answers, version):
    assert answers(prefix / "bin/planish", "run")
    assert loads_from(prefix / "bin/planish", lib(prefix))
    assert planish("--version").stdout == f"planish {version}\n"


def test_nothing_installed_leads_back_to_the_build(prefix):
    for name in files_in(prefix):
        assert bytes(BUILD) not in (prefix / name).read_bytes(), name


def test_the_shared_libraries_are_versioned(prefix, version):
    for name in ("libplanish", "libplanish-lm"):
        library = lib(prefix) / f"{name}.so"
        assert library.resolve().name == f"{name}.so.{version}"
        assert f"soname: [{name}.so.{version.split('.')[0]}]" in run("readelf", "-d", library)


def test_no_library_is_sought_in_the_working_directory(prefix):
    for program in (BUILD / "planish", prefix / "bin/planish", lib(prefix) / "libplanish-lm.so"):
        path = re.search(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", program))[1]
        assert all(folder.startswith(("$ORIGIN", "/")) for folder in path.split(":")), path


def test_a_staged_install_is_whole_and_can_be_undone(prefix, tmp_path):
    where = {"DESTDIR": tmp_path / "the stage", "PREFIX": "/opt/my tools"}
    root = tmp_path / "the stage/opt/my tools"
    (root / "include/planish").mkdir(parents=True)
    (root / "include/planish/mine.h").touch()
    for _ in range(2):
        make("install", **where)
    assert files_in(root) == files_in(prefix) | {"include/planish/mine.h"}
    assert files_in(prefix / "include") == files_in(ROOT / "include")
    assert run(root / "bin/planish", "--version").startswith("planish ")
    make("uninstall", **where)
    assert files_in(tmp_path) == {"the stage/opt/my tools/include/planish/mine.h"}
    assert list(root.glob("**/planish")) == [root / "include/planish"]
    refusal = attempt(ROOT / "scripts/install", "--undo", root)
    assert refusal.returncode == 1 and "not installed" in refusal.stderr


def compile_with_pkg_config(prefix, project, line, only_ours=False):
    variable = "PKG_CONFIG_LIBDIR" if only_ours else "PKG_CONFIG_PATH"
    run("sh", "-c", line, cwd=project, **{variable: lib(prefix) / "pkgconfig"})
    return project / "a.out"


def test_pkg_config_shared(prefix, project, answers, version):
    line = f"""pkg-config --exact-version={version} planish-lm &&
        cc chat.c $(pkg-config --cflags --libs planish-lm) \
            -Wl,-rpath,"$(pkg-config --variable=libdir planish)" """
    program = compile_with_pkg_config(prefix, project, line)
    assert answers(program) and loads_from(program, lib(prefix))


def test_pkg_config_static_beside_every_internal_name(prefix, project, answers):
    """The program defines each name that is shared between the libraries' own files."""
    archives = [BUILD / f"lib{name}_internal.a" for name in ("planish", "planish-lm")]
    defined = re.findall(r" [A-Z] (\w+)$", run("nm", "--defined-only", *archives), re.MULTILINE)
    headers = "".join(path.read_text() for path in ROOT.glob("include/planish/*.h"))
    internal = set(defined) - set(re.findall(r"(\w+)\(", headers))
    assert len(internal) > 500
    (project / "names.c").write_text("".join(f"int {name} = 1;\n" for name in internal))
    line = """cc chat.c names.c -l:libplanish-lm.a -l:libplanish.a -Wl,--as-needed \
        $(pkg-config --static --cflags --libs planish-lm)"""
    program = compile_with_pkg_config(prefix, project, line)
    assert answers(program) and not planish_libraries(program)


def test_pkg_config_lists_all_that_a_static_program_needs(prefix, project):
    for name in ("c", "png", "webp", "utf8proc"):
        if not run("cc", f"-print-file-name=lib{name}.a").startswith("/"):
            pytest.skip(f"this system has no lib{name}.a")
    line = "cc -static chat.c $(pkg-config --static --cflags --libs planish-lm)"
    program = compile_with_pkg_config(prefix, project, line)
    assert "no dynamic section" in run("readelf", "-d", program)


def test_pkg_config_gives_the_lower_library_alone(prefix, project):
    line = """cc first_graph.c -l:libplanish.a -Wl,--as-needed \
        $(pkg-config --static --cflags --libs planish)"""
    assert run(compile_with_pkg_config(prefix, project, line, only_ours=True)) == FIRST_GRAPH


def configure(project, body, *options, generator="Unix Makefiles"):
    (project / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.21)\nproject(mine C)\n{body}\n"
    )
    return attempt("cmake", "-S", project, "-B", project / "out", "-G", generator, *options)


def build(project, body, *options):
    configured = configure(project, body, *options)
    assert configured.returncode == 0 and not configured.stderr, configured.stderr
    run("cmake", "--build", project / "out", "--parallel", 2, CCACHE_BASEDIR=project)
    return project / "out"


def programs(source, target):
    return "".join(
        f"add_executable({kind} {source})\n"
        f"target_link_libraries({kind} planish::{target}{suffix})\n"
        for kind, suffix in (("shared", ""), ("static", "_static"))
    )


def test_find_package(prefix, project, answers, version):
    body = f"find_package(planish {version} REQUIRED)\n" * 2 + programs("chat.c", "lm")
    out = build(project, body, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert answers(out / "shared") and loads_from(out / "shared", lib(prefix))
    assert answers(out / "static") and not planish_libraries(out / "static")


def test_find_package_asks_for_no_more_than_it_must(prefix, project):
    body = "find_package(planish REQUIRED COMPONENTS planish planish_static lm)\n"
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", NO_PKG_CONFIG)
    out = build(project, body + programs("first_graph.c", "planish"), *options)
    assert run(out / "shared") == run(out / "static") == FIRST_GRAPH
    for request, message in [
        ("COMPONENTS lm_static", "needs pkg-config and .*libpng"),
        ("COMPONENTS kernels", "has no component kernels"),
        ("99", "compatible with requested version"),
    ]:
        refusal = configure(project, f"find_package(planish {request} REQUIRED)")
        assert refusal.returncode and re.search(message, " ".join(refusal.stderr.split()))


# These two compile Planish again. The options and the place of the build folder are the tested
# build's own, so that ccache has the objects already.
def same_options():
    werror = re.search("PLANISH_WERROR:BOOL=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    return ["-DPLANISH_CUDA=OFF", "-DPLANISH_VULKAN=OFF", f"-DPLANISH_WERROR={werror}"]


def copy_sources(folder):
    need("cmake")
    for name in ("cli", "cmake", "examples", "include", "src"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "CMakeLists.txt", folder)
    return folder


def test_fetch_content_from_a_git_url(project, answers):
    need("git")
    origin = copy_sources(project / "origin")
    (origin / "build").mkdir()
    (origin / "build/.keep").touch()
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no")
    for step in (["init", "-b", "main"], ["add", "."], [*who, "commit", "-m", "Planish"]):
        run("git", *step, cwd=origin)
    body = f"""include(FetchContent)
        FetchContent_Declare(planish GIT_REPOSITORY file://{origin} GIT_TAG main
                             SOURCE_DIR {project}/planish BINARY_DIR {project}/planish/build)
        FetchContent_MakeAvailable(planish)
        {programs("chat.c", "lm")}"""
    out = build(project, body, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *same_options())
    assert answers(out / "shared") and loads_from(out / "shared", project / "planish/build")
    assert answers(out / "static") and not planish_libraries(out / "static")

    # The project's own files get our headers and nothing else; ours are optimised all the same.
    for entry in json.loads((out / "compile_commands.json").read_text()):
        flags = entry["command"].split(" -o ")[0].split()[1:]
        if entry["file"] == str(project / "chat.c"):
            assert flags == [f"-I{project}/planish/include"]
        else:
            assert entry["file"].startswith(f"{project}/planish/src/") and "-O2" in flags
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (out / "CMakeCache.txt").read_text()
    run("cmake", "--install", out, "--prefix", project / "theirs")
    assert not (project / "theirs").exists()


def test_add_subdirectory_builds_the_lower_library_alone(project):
    copy_sources(project / "planish")
    body = f"add_subdirectory(planish {project}/planish/build)\n"
    body += programs("first_graph.c", "planish") + "add_custom_target(m)\n"  # libm's name
    refusal = configure(project, body, NO_PKG_CONFIG, *same_options())
    assert refusal.returncode and "PLANISH_LM=OFF" in refusal.stderr
    out = build(project, body, "-DPLANISH_LM=OFF")
    assert run(out / "shared") == run(out / "static") == FIRST_GRAPH


def test_a_project_with_several_configurations_can_include_it(project):
    need("ninja")
    body = f"add_subdirectory({ROOT} planish)\n" + programs("chat.c", "lm")
    configured = configure(project, body, *same_options(), generator="Ninja Multi-Config")
    assert configured.returncode == 0, configured.stderr
    plan = run("ninja", "-C", project / "out", "-f", "build-Debug.ninja", "-t", "commands")
    assert "Debug/libplanish-lm.a" in plan and "Release" not in plan
