"""Replaces Bazel's built-in Java set-up, which would download rules that nothing here uses."""

def rules_java_dependencies():
    pass

# buildifier: disable=unnamed-macro
def rules_java_toolchains():
    pass
