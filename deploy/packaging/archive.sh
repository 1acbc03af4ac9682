#!/usr/bin/env bash
# Functions for deploy/release.

sha256() {
  sha256sum <"$1" | cut -d ' ' -f 1
}

# Prints a tar of FOLDER's NAMEs that depends on their content alone, so the same binaries give the same digest.
archive() {
  tar --create --directory "$1" --format=ustar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
    --mode=u+rw,go=rX "${@:2}"
}
