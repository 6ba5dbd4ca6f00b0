#!/bin/sh
# Sets up a virtual environment, installs the programs that tests need where it may, and runs pytest with the arguments.
set -eu
cd "$(dirname "$0")"
. scripts/venv.sh
set_up_venv dev

missing=
for pair in ngircd:ngircd inspircd:inspircd atheme-services:atheme-services openssl:openssl haproxy:haproxy \
    chromium:chromium tmux:tmux newuidmap:uidmap gcc:gcc gcc:libc6-dev setcap:libcap2-bin git:git; do
    PATH="$PATH:/usr/sbin" command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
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

exec .venv/bin/python -m pytest "$@"
