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
      summary: Complete the dotted name that a text ends in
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
      summary: Stop the line that a session is running, if there is one
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Interrupt"}}}
      responses:
        "204": {description: "The line ends in `KeyboardInterrupt: stopped`, and the session is as it was before it."}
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
                  python: {type: string}
                  modules: {type: array, items: {type: string}, description: Those added to the whitelist.}
                  imports:
                    type: object
                    additionalProperties: {type: string}
                    description: For each name that needs no import here, the statement that it needs elsewhere.
                  time_limit: {type: number, description: Seconds.}
                  memory_limit_mb: {type: number}
                  output_limit: {type: integer, description: Bytes.}
                  source_limit: {type: integer, description: Bytes.}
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
      responses:
        "200": {description: "`ok`", content: {text/plain: {}}}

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
        session: {type: [string, "null"], description: "A session's id. Without it, nothing that the code does lasts."}
        inputs: {type: [object, "null"], description: Names to bind first. Not with `session`.}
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
    Interrupt:
      type: object
      required: [session]
      additionalProperties: false
      properties:
        session: {type: string}
    Event:
      type: object
      description: Has one of these keys, or none to keep a quiet connection open. The last has `result` or `error`.
      maxProperties: 1
      properties:
        started: {const: true, description: "The line has its turn, and can be stopped."}
        output: {type: string, description: Printed text.}
        prompt: {type: string, description: input() waits for a request to /api/input.}
        result: {$ref: "#/components/schemas/Result"}
        error: {type: string, description: "The server could not run or keep the line, and the session is as before it."}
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
        images: {type: array, items: {type: string, contentEncoding: base64, contentMediaType: image/png}}
        seconds: {type: number, description: "Time running, without waiting for a turn or for input."}
