#!/bin/sh
# Sets up a virtual environment, installs the programs that tests need where it may, and runs pytest.
#
#   ./tests.sh [--python VERSION] [--quick] [PYTEST ARGUMENTS]
#   ./tests.sh --all-pythons [PYTEST ARGUMENTS]
set -eu
cd "$(dirname "$0")"
. scripts/venv.sh

if [ "${1:-}" = --all-pythons ]; then
    shift
    status=0 summary=
    for run in "3.12 --quick" "3.13 --quick" "3.14 --quick" "3.14t --quick" 3.11 3.15; do
        echo "== Python $run" >&2
        # shellcheck disable=SC2086
        if ! scripts/python.sh "${run% *}" >/dev/null; then
            verdict="NOT RUN, for lack of the interpreter"
            [ -z "${CI:-}" ] || status=1
        elif ./tests.sh --python $run "$@"; then
            verdict=passed
        else
            verdict=FAILED status=1
        fi
        summary="$summary\nPython $run: $verdict"
    done
    printf '%b\n' "$summary" >&2
    exit $status
fi

venv=.venv extra=dev
while :; do
    case ${1:-} in
    --python)
        PYTHON=$(scripts/python.sh "${2:-}")
        venv=.pythons/venv-$2
        shift 2
        ;;
    --quick)
        extra=test # some of the others have no wheel for some Pythons
        shift
        ;;
    *) break ;;
    esac
done
set_up_venv "$extra" "$venv"
[ "$extra" = dev ] || set -- -m "quick and not science" "$@"

missing=
for pair in ngircd:ngircd inspircd:inspircd atheme-services:atheme-services znc:znc openssl:openssl haproxy:haproxy \
    chromium:chromium firefox-esr:firefox-esr tmux:tmux newuidmap:uidmap gcc:gcc gcc:libc6-dev \
    g++:g++ make:make setcap:libcap2-bin git:git runsc:runsc; do
    PATH="$PATH:/usr/sbin" command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -e /usr/share/doc/python3/html/objects.inv ] || missing="$missing python3-doc"
[ -d /usr/share/doc/libltdl7 ] || missing="$missing libltdl7" # for ircd-hybrid
if [ -n "$missing" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing$missing ..." >&2
    # Tests start their own servers, so the packages are asked not to start any.
    export DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1
    apt-get update -qq
    # shellcheck disable=SC2086
    apt-get install -qq --no-install-recommends $missing >/dev/null
elif [ -n "$missing" ]; then
    echo "Tests that need these will be skipped. On Debian: sudo apt-get install$missing" >&2
fi

# Debian's ircd-hybrid conflicts with ngircd, so it is unpacked here and not installed.
if [ ! -d .servers/ircd-hybrid ] && command -v apt-get >/dev/null; then
    mkdir -p .servers
    (cd .servers && apt-get download -qq ircd-hybrid && dpkg-deb -x ircd-hybrid_*.deb ircd-hybrid && rm ./*.deb) ||
        echo "Tests that need ircd-hybrid will be skipped. Try again after: sudo apt-get update" >&2
fi

exec "$venv/bin/python" -m pytest "$@"
