"""The project's build macros."""

load("@env//:prefix.bzl", "PREFIX")

# For code in librankwatch.so, which shares a process with any C++ runtime and so brings none.
LIBC_ONLY_COPTS = [
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fvisibility=hidden",
    # A call passes through a dozen small functions and thread-locals, which only inlining makes cheap.
    "-flto",
    "-mprfchw",
    "-fno-plt",
    "-ffat-lto-objects",
]

def unit_test(name, deps, **kwargs):
    """A GoogleTest binary built from NAME.cc."""
    native.cc_test(name = name, size = "small", srcs = [name + ".cc"], deps = deps + ["@env//:gtest_main"], **kwargs)

def joined(name, srcs):
    """Joins sources into one file.

    Most of the time that a source takes to compile goes to the headers and templates of Protobuf,
    Abseil and gRPC, and this pays for them once. So the sources cannot use one name for two
    private things. Errors and debug information still give the original files and lines.

    Args:
      name: starts the name of the result.
      srcs: C++ sources.

    Returns:
      A list with the joined file's name.
    """
    native.genrule(
        name = name + "_joined",
        srcs = srcs,
        outs = [name + "_joined.cc"],
        cmd = 'for each in $(SRCS); do echo "#line 1 \\"$$each\\""; cat $$each; done > $@',
    )
    return [name + "_joined.cc"]

def module(name, deps, exclude = [], generated = [], **kwargs):
    """A library of all of a package's sources, with its folders', and one program of their tests.

    Args:
      name: the library's. The test is NAME_test.
      deps: passed to cc_library.
      exclude: sources that are not part of it.
      generated: more files that its sources include.
      **kwargs: passed to cc_library.
    """
    tests = native.glob(["**/*_test.cc"], allow_empty = True)
    native.cc_library(
        name = name,
        srcs = joined(name, native.glob(["**/*.cc"], exclude = tests + exclude)) + generated,
        hdrs = native.glob(["**/*.h"], allow_empty = True),
        visibility = ["//tests:__subpackages__", "//tools:__subpackages__", "//watchdog:__subpackages__"],
        deps = deps + ["@env//:absl"],
        **kwargs
    )
    if tests:
        native.cc_test(
            name = name + "_test",
            size = "small",
            srcs = joined(name + "_test", tests),
            copts = ["-O1"],
            deps = [name, "@env//:gtest_main"],
        )

def proto_cc_library(name, deps = [], imports = [], grpc = False, **kwargs):
    """The C++ classes of NAME.proto.

    Args:
      name: the file's name without `.proto`.
      deps: the proto_cc_library targets that it imports.
      imports: every .proto file that it imports, directly or not.
      grpc: whether to generate its services too.
      **kwargs: passed to cc_library.
    """
    stems = [name + ".pb"] + ([name + ".grpc.pb"] if grpc else [])
    command = "%s/bin/protoc -I. --cpp_out=$(GENDIR) $(location %s.proto)" % (PREFIX, name)
    if grpc:
        command += " --grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin" % PREFIX
    native.genrule(
        name = name + "_generated",
        srcs = [name + ".proto"] + imports,
        outs = [stem + ending for stem in stems for ending in (".h", ".cc")],
        cmd = command,
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        copts = ["-w"],
        deps = deps + ["@env//:grpc" if grpc else "@env//:protobuf"],
        **kwargs
    )

def cuda_library(name, hdrs, deps):
    """NAME.cu compiled for A100, H100 and B200, with PTX for later cards.

    Args:
      name: the file's name without `.cu`.
      hdrs: every project header that it includes.
      deps: passed to cc_library.
    """
    native.genrule(
        name = name + "_object",
        srcs = [name + ".cu"] + hdrs,
        outs = [name + ".pic.o"],
        cmd = " ".join([
            PREFIX + "/bin/nvcc -ccbin " + PREFIX + "/bin/x86_64-conda-linux-gnu-g++",
            "-std=c++20 -O2 -DNDEBUG -Xcompiler -fPIC --expt-relaxed-constexpr -Werror all-warnings",
            "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90",
            "-gencode 'arch=compute_100,code=[sm_100,compute_100]'",
            "-I. -isystem %s/include -c $(location %s.cu) -o $@" % (PREFIX, name),
        ]),
    )
    native.cc_library(name = name, srcs = [name + ".pic.o"], linkstatic = True, deps = deps + ["@env//:cuda"])
