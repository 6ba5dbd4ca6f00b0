#!/bin/sh
# `scripts/python.sh 3.14t` prints the path of a bare interpreter of that version; the t means free-threaded.
# It takes one from PATH or pyenv, or else installs conda-forge's build into .pythons/.
set -eu
version=${1:-}
if ! expr "$version" : '3\.[0-9][0-9]*t\{0,1\}$' >/dev/null; then
    echo "Name a Python version such as 3.15 or 3.14t, not '$version'." >&2
    exit 2
fi
prefix=$(cd "$(dirname "$0")/.." && pwd)/.pythons/conda-$version

# Prints the interpreter's path and ends the script, if it has the right version and can make a virtual environment.
offer() {
    if "$1" -I - "$version" 2>/dev/null <<'END'; then exit 0; fi
import ensurepip, sys
if "%d.%d" % sys.version_info[:2] + "t" * ("t" in sys.abiflags) != sys.argv[1] or sys.prefix != sys.base_prefix:
    sys.exit(1)
print(sys.executable)
END
}

IFS=:
for folder in "$prefix/bin" $PATH "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/${version%t}"*/bin; do
    offer "$folder/python$version"
done
unset IFS

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Installing Python $version from conda-forge into $prefix ..." >&2
    case $version in
    *t) package=python-freethreading=${version%t} ;;
    *) package=python=$version ;;
    esac
    rm -rf "$prefix" # what an interrupted installation left
    if "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 </dev/null; then
        offer "$prefix/bin/python$version"
    fi
    echo "Cannot get Python $version: it is not on PATH or in pyenv, and $conda could not install it." >&2
else
    echo "Cannot get Python $version: it is not on PATH or in pyenv, and there is no micromamba, mamba or conda." >&2
fi
exit 1
