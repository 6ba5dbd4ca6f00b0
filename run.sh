#!/bin/sh
# Sets up a virtual environment and starts the bot. Arguments go to `evalbot run`; with none, it chats on the console.
set -eu
top=$(cd "$(dirname "$0")" && pwd)
(cd "$top" && . scripts/venv.sh && set_up_venv "")
exec "$top/.venv/bin/evalbot" run "$@"
