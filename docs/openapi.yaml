openapi: 3.1.0
info:
  title: pathlock
  version: '1'
  description: >-
    Fenced updates, locks and a queue, over HTTP/1.1 on a Unix socket. Whoever can open the socket acts with the server's
    rights. A path in a URL is absolute, percent-encoded and without its first slash. Its other slashes may stay as they
    are.

paths:
  /v1/files/{path}:
    parameters:
      - $ref: '#/components/parameters/path'
      - $ref: '#/components/parameters/locks'
    get:
      operationId: readFile
      summary: Read the latest version
      parameters: &conditions
        - $ref: '#/components/parameters/ifMatch'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/ifUnmodifiedSince'
      responses: &readResponses
        '200':
          description: The content.
          headers: &etag
            ETag: { description: The SHA-256 of the content., required: true, schema: { type: string } }
          content: &bytes
            application/octet-stream: {}
        '304': { description: The file still has that ETag., headers: *etag }
        default: &problem
          $ref: '#/components/responses/problem'
    head:
      operationId: statFile
      summary: Get the ETag and the length of the latest version
      parameters: *conditions
      responses: *readResponses
    put:
      operationId: writeFile
      summary: Replace or create a file
      parameters: &writeParameters
        - $ref: '#/components/parameters/timeout'
        - $ref: '#/components/parameters/ifMatch'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/ifUnmodifiedSince'
      requestBody: { required: true, content: *bytes }
      responses:
        '201': { description: The file is new and on disk., headers: *etag }
        '204': { description: The content is on disk., headers: *etag }
        default: *problem
    post:
      operationId: appendToFile
      summary: Append to a file, or create it
      parameters: *writeParameters
      requestBody: { content: *bytes }
      responses:
        '201': { description: The file is new and on disk. }
        '204': { description: The bytes are on disk. }
        default: *problem
    patch:
      operationId: patchFile
      summary: Change a JSON file under its lock, and keep the text of all else
      parameters: *writeParameters
      requestBody:
        required: true
        content:
          application/merge-patch+json: {}
          application/json-patch+json: { schema: { type: array } }
      responses:
        '200': { description: The new document., headers: *etag, content: { application/json: {} } }
        '201': { description: The document of a new file., headers: *etag, content: { application/json: {} } }
        default: *problem
    delete:
      operationId: removeFile
      summary: Remove a file
      parameters: *writeParameters
      responses: &done
        '204': { description: It is done. }
        default: *problem

  /v1/reads:
    post:
      operationId: readFiles
      summary: Read several text files as they were at one moment
      parameters: &waitParameters
        - $ref: '#/components/parameters/timeout'
        - $ref: '#/components/parameters/locks'
      requestBody: &paths
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [paths]
              additionalProperties: false
              properties:
                paths: { type: array, minItems: 1, maxItems: 100, items: { type: string } }
      responses:
        '200':
          description: Their texts.
          content: &texts
            application/json: { schema: { $ref: '#/components/schemas/texts' } }
        default: *problem

  /v1/moves:
    post:
      operationId: moveFile
      summary: Give a file another name, in the place of any file that has it
      parameters: *waitParameters
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [from, to]
              additionalProperties: false
              properties: { from: { type: string }, to: { type: string } }
      responses: *done

  /v1/edits/{path}:
    post:
      operationId: beginEdit
      summary: Begin an edit of one file, under its lock
      description: >-
        Commit the hold with the new content, or delete it to leave the file as it is. The content may include another
        client's change that shares the commit, so act on it only after one of those two has answered 204.
      parameters:
        - $ref: '#/components/parameters/path'
        - $ref: '#/components/parameters/timeout'
        - $ref: '#/components/parameters/locks'
        - $ref: '#/components/parameters/client'
        - name: format
          in: query
          description: With json, the commit brings a value, and the file keeps the text of whatever has not changed.
          schema: { enum: [bytes, json], default: bytes }
      responses:
        '201':
          description: The content.
          headers:
            Location: &location { $ref: '#/components/headers/location' }
            Pathlock-Lease: &lease { $ref: '#/components/headers/lease' }
            Pathlock-Exists: { description: Whether there is a file., required: true, schema: { type: boolean } }
          content: *bytes
        default: *problem

  /v1/edits:
    post:
      operationId: beginEditOfFiles
      summary: Begin an edit of several text files, which are committed together
      parameters: &holdParameters
        - $ref: '#/components/parameters/timeout'
        - $ref: '#/components/parameters/locks'
        - $ref: '#/components/parameters/client'
      requestBody: *paths
      responses:
        '201':
          description: Their texts. Commit the hold with a body of the same shape.
          headers: &holdHeaders { Location: *location, Pathlock-Lease: *lease }
          content: *texts
        default: *problem

  /v1/locks:
    post:
      operationId: lock
      summary: Lock paths, names or both
      parameters: *holdParameters
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                paths: { type: array, items: { type: string } }
                names: { type: array, items: { type: string } }
                shared: { type: boolean, description: Let other shared holders in. }
                slots: { type: integer, minimum: 1, maximum: 256, description: Let this many holders in at once. }
      responses:
        '201':
          description: The lock is held. Delete the hold to release it.
          headers: *holdHeaders
          content:
            application/json:
              schema: { type: object, required: [slot], properties: { slot: { type: [integer, 'null'] } } }
        default: *problem

  /v1/queues/{name}:
    get:
      operationId: getQueueStats
      summary: Count a queue's messages
      parameters: [$ref: '#/components/parameters/queue']
      responses:
        '200':
          description: The counts.
          content:
            application/json:
              schema:
                type: object
                required: [queue, pending, delayed, running, done, failed, oldestMs]
                properties:
                  queue: { type: string }
                  oldestMs: { type: [number, 'null'] }
                additionalProperties: { type: integer }
        default: *problem

  /v1/queues/{name}/messages:
    post:
      operationId: pushMessage
      summary: Push a message
      parameters:
        - $ref: '#/components/parameters/queue'
        - { name: delay, in: query, description: Deliver it no sooner., schema: &seconds { type: string } }
        - { name: dedupKey, in: query, description: Drop it if a waiting one has this key., schema: { type: string } }
      requestBody: { required: true, content: { application/json: {} } }
      responses:
        '200':
          description: It is committed. A duplicate has no id.
          content:
            application/json:
              schema: { type: object, required: [id], properties: { id: { type: [integer, 'null'] } } }
        default: *problem

  /v1/queues/{name}/jobs:
    post:
      operationId: takeJob
      summary: Wait for a job, and take it
      description: Commit the hold to finish the job, fail it to have it tried again, or delete it to put it back.
      parameters:
        - $ref: '#/components/parameters/queue'
        - $ref: '#/components/parameters/timeout'
        - $ref: '#/components/parameters/client'
        - { name: attempts, in: query, description: Tries in all., schema: { type: integer, default: 5 } }
        - { name: backoff, in: query, description: The first pause between tries., schema: *seconds }
      responses:
        '201':
          description: A job.
          headers: *holdHeaders
          content:
            application/json:
              schema:
                type: object
                required: [id, attempt, message]
                properties: { id: { type: integer }, attempt: { type: integer }, message: {} }
        '204': { description: None was ready within the timeout. }
        default: *problem

  /v1/holds/{id}:
    delete:
      operationId: releaseHold
      summary: Release a lock, leave an edit's files as they are, or put a job back
      parameters: &hold
        - { name: id, in: path, required: true, schema: { type: string } }
      responses: *done
  /v1/holds/{id}/renew:
    post: { operationId: renewHold, summary: Start a hold's lease again, parameters: *hold, responses: *done }
  /v1/holds/{id}/env:
    post:
      operationId: getHoldEnvironment
      summary: Pass a lock to a child process
      parameters: *hold
      responses:
        '200':
          description: With these variables, a child's pathlock commands go ahead under the lock, which then waits for them.
          content: { application/json: { schema: { type: object, additionalProperties: { type: string } } } }
        default: *problem
  /v1/holds/{id}/commit:
    post:
      operationId: commitHold
      summary: Commit an edit, or finish a job
      description: After 410, nothing has been written. Begin the edit again.
      parameters: *hold
      requestBody:
        content:
          application/octet-stream: {}
          application/json: {}
      responses: *done
  /v1/holds/{id}/fail:
    post:
      operationId: failHold
      summary: Fail an attempt at a job, with a reason
      parameters: *hold
      requestBody: { content: { text/plain: {} } }
      responses: *done

  /v1/status:
    get:
      operationId: getStatus
      summary: What pathlock status --json prints
      responses:
        '200':
          description: The agents, shares, rules and locks.
          content:
            application/json: { schema: { type: object, required: [database, agents, shares, rules, locks, warnings] } }
        default: *problem

  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      responses:
        '200': { description: This document., content: { application/json: {} } }
        default: *problem

components:
  parameters:
    path: { name: path, in: path, required: true, schema: { type: string } }
    queue: { name: name, in: path, required: true, schema: { type: string } }
    timeout:
      name: timeout
      in: query
      description: How long to wait, in seconds or with a unit, such as 0.5 or 2m. The default is for ever.
      schema: *seconds
    ifMatch:
      name: If-Match
      in: header
      description: Answer 412 unless the file has one of these ETags. With *, it only has to exist.
      schema: { type: string }
    ifNoneMatch:
      name: If-None-Match
      in: header
      description: Answer 412, or 304 to a read, if the file has one of these ETags. With *, if it exists.
      schema: { type: string }
    ifUnmodifiedSince:
      name: If-Unmodified-Since
      in: header
      description: Answer 412 if the file has been written after this date. If-Match takes precedence.
      schema: { type: string }
    locks:
      name: Pathlock-Locks
      in: header
      description: >-
        The holds that this request goes ahead under, and is fenced by, with commas between them. Each is a Location, or
        a value of PATHLOCK_HELD.
      schema: { type: string }
    client:
      name: Pathlock-Client
      in: header
      description: >-
        Any id that is the same on all connections of one process. When one of its leases lapses, its waits end with 408.
        Without it, each connection counts as a client.
      schema: { type: string }

  headers:
    location:
      description: The hold. It ends when this connection closes, or its lease lapses.
      required: true
      schema: { type: string }
    lease:
      { description: The seconds for which the hold lasts without a renewal., required: true, schema: { type: number } }

  schemas:
    texts:
      type: object
      required: [texts]
      additionalProperties: false
      properties:
        texts: { type: array, description: Null stands for an absent file., items: { type: [string, 'null'] } }

  responses:
    problem:
      description: An error. Only OUTCOME_UNKNOWN leaves it open whether a change was made.
      content:
        application/problem+json:
          schema:
            type: object
            required: [title, status, detail, code, hint]
            additionalProperties: false
            properties:
              title: { type: string }
              status: { type: integer, minimum: 400 }
              detail: { type: string }
              code: { type: string, description: "One of pathlock's error codes, such as TIMEOUT." }
              hint: { type: string, minLength: 1, description: What to do about it. }
              path: { type: string }
