openapi: 3.1.0
info:
  title: evalbot
  version: "1"
  description: Evaluates untrusted Python in a jail, once or in a session. docs/web.md has the limits.
security: [{token: []}, {}]

paths:
  /api/eval:
    post:
      summary: Evaluate code, once or in a session
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Evaluate"}}}
      responses:
        "200":
          description: >-
            The result, whatever its status. A session's line that is sent with `Accept: application/x-ndjson`
            is answered with one Event to a line as it runs, and may call input().
          content:
            application/json: {schema: {$ref: "#/components/schemas/Result"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        default: {$ref: "#/components/responses/Refusal"}
  /api/sessions:
    post:
      summary: Open a session
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Open"}}}
      responses:
        "201": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Refusal"}
  /api/sessions/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get:
      summary: Check that a session is alive, which also counts as using it
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      summary: End a session, and the line that it is running
      responses:
        "204": {description: Ended.}
        default: {$ref: "#/components/responses/Refusal"}
  /api/complete:
    post:
      summary: Complete the dotted name that a line ends in
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Complete"}}}
      responses:
        "200":
          description: Whole replacements for that name.
          content:
            application/json:
              schema: {type: object, required: [completions], properties: {completions: {type: array, items: {type: string}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /api/input:
    post:
      summary: Answer a `prompt` event
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Input"}}}
      responses:
        "204": {description: The line goes on.}
        default: {$ref: "#/components/responses/Refusal"}
  /api/stop:
    post:
      summary: Stop a session's running line, or the one with an id
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Interrupt"}}}
      responses:
        "204": {description: "The line's error starts with `KeyboardInterrupt: stopped`, and the session is as it was before it."}
        default: {$ref: "#/components/responses/Refusal"}
  /api/script:
    post:
      summary: Make a session's transcript into a file for plain Python, and try it
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Transcript"}}}
      responses:
        "200":
          description: The file, and each way in which it may not give the session's results.
          content:
            application/json:
              schema:
                type: object
                required: [script, notes]
                properties: {script: {type: string}, notes: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Refusal"}
  /eval:
    post:
      summary: Run `python` with arguments, by snekbox's protocol. docs/snekbox.md has the details
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
      responses:
        "200":
          description: How the program ended.
          content:
            application/json:
              schema:
                type: object
                required: [stdout, returncode, files]
                properties:
                  stdout: {type: string, description: With standard error merged in.}
                  returncode: {type: integer, description: "137 for the time or memory limit, and 143 for the output limit."}
                  files:
                    type: array
                    items:
                      type: object
                      properties: {path: {type: string}, size: {type: integer}, content: {type: string, contentEncoding: base64}}
        default: {$ref: "#/components/responses/Refusal"}
  /api/info:
    get:
      summary: The interpreter and its limits
      responses:
        "200":
          description: The settings that a caller meets.
          content:
            application/json:
              schema:
                type: object
                properties:
                  python: {type: string, description: The default Python's version.}
                  pythons: {type: array, items: {type: string}, description: "The names to choose from, the default first."}
                  modules: {type: array, items: {type: string}, description: Those added to the whitelist.}
                  imports:
                    type: object
                    additionalProperties: {type: string}
                    description: For each name that needs no import here, the statement that it needs elsewhere.
                  time_limit: {type: number, description: Seconds.}
                  memory_limit_mb: {type: number}
                  output_limit: {type: integer, description: Bytes.}
                  source_limit: {type: integer, description: Bytes.}
                  files_limit: {type: integer, description: "Bytes of all files together, or 0 if there are no files here."}
        default: {$ref: "#/components/responses/Refusal"}
  /metrics:
    get:
      summary: Metrics for Prometheus
      responses:
        "200": {description: Prometheus text., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Refusal"}
  /healthz:
    get:
      summary: Liveness
      security: []
      parameters:
        - {name: only, in: query, description: Leaves chat out., schema: {enum: [web]}}
      responses:
        "200": {description: "`ok`", content: {text/plain: {}}}
        "503": {description: A chat network of this daemon is down., content: {text/plain: {}}}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: Needed if the server has a token.}
  responses:
    Session:
      description: The session's id. Whoever has it can use the session.
      content: {application/json: {schema: {type: object, required: [id], properties: {id: {type: string}}}}}
    Refusal:
      description: A bad request (4xx), an expired session (404) or overload (429, 503).
      headers:
        Retry-After: {description: "Seconds to wait, with 429 and 503.", schema: {type: integer}}
      content: {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
  schemas:
    Evaluate:
      type: object
      required: [code]
      additionalProperties: false
      properties:
        code: {type: string, description: "Statements. If the last is an expression, its value is the result."}
        inputs: {type: [object, "null"], description: Names to bind first.}
        files: {oneOf: [{$ref: "#/components/schemas/Files"}, {type: "null"}], description: For the working folder.}
        stdin: {type: string, description: Standard input. A streamed line asks for more once that is read.}
        time_limit: {type: [number, "null"], exclusiveMinimum: 0, description: "Seconds, up to the server's limit."}
        python: {type: [string, "null"], description: One of /api/info's `pythons`. A session keeps the one that it began with.}
        session: {type: [string, "null"], description: "A session's id. Without it, nothing that the code does lasts."}
        whole: {type: boolean, description: "The code is a whole cell, so a session never answers `incomplete`."}
        line:
          type: [string, "null"]
          minLength: 1
          maxLength: 64
          description: >-
            An id that the client picks for a session's line. The line then runs once however often it is sent,
            and outlives its connection.
        after: {type: integer, description: "With `line`, leave out the events up to this `event`."}
    Files:
      type: object
      description: Each file's content, by its path in the working folder.
      additionalProperties: {type: string, contentEncoding: base64}
    Open:
      type: object
      required: []
      additionalProperties: false
      properties:
        python: {type: [string, "null"], description: One of /api/info's `pythons`.}
        seed: {type: [integer, "null"], minimum: 0, maximum: 4294967295, description: "For `random` and `numpy.random`."}
    Complete:
      type: object
      required: [session, text]
      additionalProperties: false
      properties:
        session: {type: string}
        text: {type: string}
    Input:
      type: object
      required: [session, text]
      additionalProperties: false
      properties:
        session: {type: string}
        text: {type: [string, "null"], description: What input() returns. With null it raises EOFError.}
        event: {type: [integer, "null"], description: "The prompt's `event`, so that a repeat cannot answer the next prompt."}
    Interrupt:
      type: object
      required: [session]
      additionalProperties: false
      properties:
        session: {type: string}
        line: {type: [string, "null"], description: "Stop only this line. If it has yet to arrive, it will not run."}
    Transcript:
      type: object
      required: [entries]
      additionalProperties: false
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        seed: {type: [integer, "null"], description: The session's.}
        python: {type: [string, "null"]}
        files: {$ref: "#/components/schemas/Files"}
    Entry:
      type: object
      description: A line, and what came of it. Fields with no description are those of its Result.
      required: [code, status]
      additionalProperties: false
      properties:
        code: {type: string}
        status: {enum: [ok, error, rejected, undone], description: "`undone` stands for all that had no effect."}
        output: {type: string, description: "What it printed, with the prompts of input()."}
        answers: {type: array, items: {type: [string, "null"]}, description: What input() got.}
        value: {type: [string, "null"]}
        error: {type: [string, "null"]}
        traceback: {type: [string, "null"]}
        exited: {type: boolean}
        abridged: {type: boolean, description: "The output or the value is cut, so they are not compared."}
        figures: {type: boolean, description: Whether it showed any.}
    Job:
      type: object
      description: One of `args` and `input` is required.
      required: []
      properties:
        args: {type: array, items: {type: string}, description: "The arguments of `python`."}
        input: {type: string, description: "Appended to `args`, which then defaults to `-c`."}
        files:
          type: array
          items:
            type: object
            required: [path]
            properties: {path: {type: string}, content: {type: string, contentEncoding: base64}}
        executable_path: {type: string, description: "/snekbin/python/NAME/bin/python, for `default` or one of the Pythons."}
    Event:
      type: object
      description: >-
        Has one of `started`, `output`, `image`, `prompt`, `result` and `error`, or nothing, to keep a quiet connection
        open. The last has `result` or `error`.
      properties:
        event: {type: integer, description: "If the line has an id, this event's number. They rise through a session."}
        started: {const: true, description: "The line has its turn, and can be stopped."}
        output: {type: string, description: Printed text.}
        image: {type: string, contentEncoding: base64, contentMediaType: image/png, description: "A figure, as it is shown."}
        prompt: {type: string, description: input() waits for a request to /api/input.}
        result: {$ref: "#/components/schemas/Result"}
        error: {type: string, description: The server could not run or keep the line.}
        status: {type: integer, description: "With `error`: 404 if the session has ended, or else it is as before the line."}
    Result:
      type: object
      description: Every field is always there. Its texts come from the code, and may hold any character.
      properties:
        status: {enum: [ok, error, rejected, timeout, memory, output_limit, crashed, incomplete]}
        ok: {type: boolean, description: Whether the status is `ok`.}
        value: {type: [string, "null"], description: The repr of the last expression.}
        data: {description: "The value itself if it is plain data, else null. Always null in a stream."}
        data_error: {type: [string, "null"], description: Why `data` is null.}
        type: {type: [string, "null"], description: "The value's type, such as `list[int]`."}
        output: {type: string, description: All that was printed.}
        error: {type: [string, "null"], description: "A traceback's last line, or the limit that was met."}
        traceback: {type: [string, "null"]}
        truncated: {type: boolean, description: Whether the value or the output was cut.}
        indent: {type: [integer, "null"], description: "With `incomplete`, the next line's depth in levels."}
        block: {type: [string, "null"], description: "With `incomplete`, the keyword or bracket that is open."}
        read_as: {type: [string, "null"], description: Always null here. Chat uses it for input that it repaired.}
        exited: {type: boolean, description: "Whether the code raised SystemExit, as `exit()` does."}
        undone: {type: boolean, description: A session is as it was before this line.}
        images: {type: array, items: {type: string, contentEncoding: base64, contentMediaType: image/png}}
        files: {$ref: "#/components/schemas/Files", description: Those that the code made or changed.}
        exit_code: {type: [integer, "null"], description: "What `python` would have exited with, or null if a limit stopped it."}
        seconds: {type: number, description: "Time running, without waiting for a turn or for input."}
