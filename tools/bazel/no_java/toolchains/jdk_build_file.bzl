"""See java/repositories.bzl."""

JDK_BUILD_TEMPLATE = ""
