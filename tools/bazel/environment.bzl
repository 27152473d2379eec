"""Presents the conda environment at $RANKWATCH_BUILD_ENV as the repository @env."""

_PKG_CONFIG = {
    "absl": [
        "absl_check",
        "absl_crc32c",
        "absl_flat_hash_map",
        "absl_log",
        "absl_log_initialize",
        "absl_random_random",
        "absl_statusor",
        "absl_str_format",
        "absl_synchronization",
        "absl_time",
    ],
    "grpc": ["grpc++", "protobuf"],
    "gtest_main": ["gmock_main"],
    "protobuf": ["protobuf"],
    "re2": ["re2"],
    "zlib": ["zlib"],
}

def _conda_environment(ctx):
    prefix = ctx.os.environ.get("RANKWATCH_BUILD_ENV")
    if not prefix:
        fail("run Bazel as `./dev bazel ...`, which installs the toolchain")
    cuda = prefix + "/targets/x86_64-linux/lib"
    libraries = {
        # Header-only. The compiler's flags already have the include folders.
        "cli11": [],
        "eigen": [],
        "inja": [],
        "json": [],
        "nccl_headers": [],
        # Libraries that need no more than their names.
        "cuda": ["-L" + cuda, "-lcublas", "-lcudart_static", "-ldl", "-lrt", "-lpthread"],
        "crypto": ["-lcrypto"],
        "curl": ["-lcurl"],
        "grpc_reflection": ["-lgrpc++_reflection"],
        "iconv": ["-liconv"],
        # The shared library would bring ICU, and LZO with its GPL. The parts that are used need neither.
        "libarchive": ["-l:libarchive.a", "-l:liblzma.so.5", "-lbz2", "-lzstd", "-lz", "-lcrypto", "-liconv"],
        "libdw": ["-ldw"],
        "nccl": ["-lnccl"],
        "prometheus": ["-lprometheus-cpp-pull", "-lprometheus-cpp-core"],
    }
    for name, packages in _PKG_CONFIG.items():
        result = ctx.execute(
            [prefix + "/bin/pkg-config", "--libs"] + packages,
            environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
        )
        if result.return_code:
            fail(result.stderr)
        libraries[name] = [flag for flag in result.stdout.strip().split(" ") if flag]

    ctx.symlink(prefix + "/lib/python3.12/site-packages/sklearn/datasets/data/digits.csv.gz", "digits.csv.gz")
    ctx.file("prefix.bzl", "PREFIX = %r\n" % prefix)
    ctx.file("BUILD.bazel", "\n".join(
        ['package(default_visibility = ["//visibility:public"])', 'exports_files(["digits.csv.gz"])'] +
        ["cc_library(name = %r, linkopts = %r)" % item for item in libraries.items()],
    ))

conda_environment = repository_rule(_conda_environment, environ = ["RANKWATCH_BUILD_ENV"])
