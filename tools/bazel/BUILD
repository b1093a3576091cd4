# The rules here need nothing from Bazel's registry, so a build works behind a package mirror.
