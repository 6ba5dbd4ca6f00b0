# Sourced from the top of the checkout.
# `set_up_venv EXTRA [FOLDER]` installs the project into FOLDER, or .venv, unless that is up to date.
set_up_venv() {
    venv=${2:-.venv}
    stamp="$venv/installed${1:+-$1}"
    if [ -x "$venv/bin/python" ] && cmp -s pyproject.toml "$stamp"; then
        return
    fi
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "evalbot needs Python 3.11 or newer. Name one with PYTHON=..." >&2
        exit 1
    fi
    echo "Installing into $venv ..." >&2
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --editable ".${1:+[$1]}" >&2 </dev/null
    "$venv/bin/python" -m compileall -q evalbot >&2 # the jail cannot write bytecode for itself
    cp pyproject.toml "$stamp"
}
