workspace(name = "rankwatch")

load("//tools/bazel:environment.bzl", "conda_environment")

# Bazel downloads nothing: every tool and library comes from tools/env/build.txt.
conda_environment(name = "env")

local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)
