## evalbot's configuration. Copy this file, edit it, and try it:
##
##   evalbot run --config config.yaml --check
##   evalbot run --config config.yaml
##
## Every section is optional. With no irc, telegram or web section, as here, the bot chats on the console.
## Remove "# " from the start of a section's lines to use it. Values are the defaults, unless marked "example".
## Paths are relative to this file. "${NAME}" is an environment variable, and a password or token may also be
## {file: PATH}. docs/configuration.md has the rules.

log_level: info                   # debug, info, warning or error; the log goes to standard error
log_requests: true                # who ran what, at info level; of private requests, no code

definitions: ./definitions        # example: a folder for @let, one Python file a chat; left out, kept until restart

definition_limits:                # reaching one refuses new definitions, and never deletes any
  file_mb: 4                      # one channel's or chat's file
  load_seconds: 30                # the time that one file takes to load
  scopes: 10000                   # channels and chats that have definitions
  disk_mb: 1024                   # the whole folder, archives too
  archive_mb: 32                  # one channel's old files, which @reset keeps
  memory_only_mb: 64              # the text of all definitions that have no file
  live_scopes: 256                # kept loaded; the others are loaded again when next needed

sandbox:
  time_limit: 5                   # seconds by the wall clock, for each evaluation
  memory_limit_mb: 256            # for each evaluation, on top of the interpreter
  output_limit: 65536             # bytes printed
  source_limit: 65536             # bytes of code
  scratch_mb: 64                  # files that one evaluation may write; 0 allows none
  max_threads: 32                 # for each evaluation; 0 allows none
  timezone: UTC                   # the local time that code sees
  policy: restricted              # kernel-only lifts the language policy and the whitelist, never the jail
  python: null                    # the path of the interpreter that evaluates; null is the one that evalbot runs under
  pythons: {}                     # others to offer, such as {"3.14": /opt/py314/bin/python}; see docs/pythons.md
  modules: []                     # installed modules to add to the whitelist, such as [numpy, sympy]
  preload: null                   # which of them to load at the start; null is all of up to four, and none of more
  prelude: ""                     # Python that runs once, and whose names everybody can use
  max_running: 16                 # evaluations at once
  max_states: 512                 # processes kept for definitions and web sessions
  state_memory_mb: 2048           # the memory of those processes in all

chat:
  requests_per_minute: 20         # for each user; the rest are skipped, with one notice
  waiting_per_user: 20            # requests queued behind a user's running one
  waiting_in_all: 128             # requests queued for the whole bot
  wait_seconds: 30                # a request that has waited this long is not run

## A list, with one entry for each network. docs/irc.md starts from nothing.
# irc:
#   - host: irc.libera.chat       # example: the only key that is required
#     name: libera                # example: names this network's definitions and log lines; left out, the host
#     port: 6697                  # example: left out, 6697, or 6667 without TLS
#     tls: true                   # the certificate is always verified
#     nick: evalbot               # if it is taken, the bot uses another until it is free
#     username: evalbot           # the part of its mask before the @
#     channels:                   # quote them, or YAML reads the # as a comment
#       - "#evalbot"              # example
#       # - name: "#private"      # example: a channel with a key
#       #   password: "${IRC_CHANNEL_KEY}"  # example: that key
#       #   prefixes: "!"         # example: what commands start with here; left out, "@?"
#       #   code_prefix: ">"      # what code starts with here
#       #   time_limit: 2         # example: seconds, up to 60; left out, the sandbox's
#       #   python: "3.14"        # example: one of sandbox.pythons; left out, the one that evalbot runs under
#       #   let: everyone         # who may @let: everyone, accounts or moderators
#     sasl:                       # log in to services; if that fails, the bot does not go on without
#       mechanism: plain          # or external, which needs client_cert and no password
#       account: evalbot          # example: the bot's services account
#       password: "${IRC_PASSWORD}"  # example: that account's password
#     admins: []                  # services accounts, never nicks, that moderate every channel
#     ignore: []                  # who gets no answer: nick, nick!user@host with * and ?, or $a:account
#     bridges: []                 # masks of relays that say "<name> text" for other people
#     send_interval: 2.0          # seconds between lines after a short burst; 0 turns pacing off
#     stale_after: 30             # a request whose reply would wait longer to be sent is not run
#     ping_timeout: 120           # seconds of silence after which the bot reconnects
#     # realname: A bot run by alice  # example: left out, it says that this is a bot and names the admins
#     # password: {file: ./bouncer-password}  # example: the server's own password, or a bouncer's
#     # ca_file: ./ca.pem         # example: authorities to trust in place of the system's
#     # client_cert: ./bot.pem    # example: a PEM certificate, for SASL EXTERNAL
#     # client_key: ./bot.key     # example: its key, if that is not in client_cert

## docs/telegram.md starts from nothing.
# telegram:
#   token: "${TELEGRAM_TOKEN}"    # example: from BotFather; required
#   api_url: https://api.telegram.org  # or a Bot API server of your own
#   admins: []                    # ids of users who moderate every chat
#   # chats: [-1001234567890]     # example: ids of the only groups and users to serve; left out, all
#   ignore: []                    # ids of users who get no answer
#   # groups:                     # example: groups with settings of their own, as IRC channels have
#   #   - id: -1001234567890      # example: required
#   #     prefixes: "/"           # example: left out, "/@"
#   #     code_prefix: ">"        # what code starts with here
#   #     time_limit: 2           # example: seconds, up to 60
#   #     python: "3.14"          # example: one of sandbox.pythons
#   #     let: everyone           # or accounts (not those who post as a chat), or moderators

## Links to long replies, figures and files on IRC. This listener serves nothing else.
# links:
#   url: https://bot.example.org  # example: the address at which readers reach it; required
#   host: 127.0.0.1               # where it listens: behind a proxy as here, or 0.0.0.0
#   port: 8081                    # example: required
#   expire_hours: 24              # a restart ends all links too
#   memory_mb: 128                # for all links; past it, whoever has most loses their oldest

## /healthz and /metrics for chat. It has no token, and cannot evaluate.
# monitoring:
#   host: 127.0.0.1               # where it listens
#   port: 9464                    # example: required

## The REPL page and the HTTP API. `web: {}` takes all the defaults.
# web:
#   host: 127.0.0.1               # any address but loopback needs `token` or `public`
#   port: 8080                    # 0 picks a free one
#   # token: "${EVALBOT_TOKEN}"   # example: callers must show this
#   public: false                 # true lets everyone in without a token
#   allowed_hosts: []             # names that visitors reach it by, beyond localhost and its own address
#   trusted_proxies: []           # addresses or networks whose X-Forwarded-For is believed
#   requests_per_minute: 1200     # for each address; 0 lifts the limit
#   max_sessions: 400             # REPL sessions in all
#   max_sessions_per_address: 100  # so that one visitor cannot take them all
#   session_idle_minutes: 30      # an unused session is closed after this long
