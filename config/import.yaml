# yaml-language-server: $schema=./config.schema.json
# Import partner uploads. One host imports each CSV file. Good ones are archived. Bad ones are
# retried, then set aside with the command's error beside them; `pathlock retry /mnt/nas/failed` brings them back.
rules:
  # This partner uploads orders.csv, and then orders.csv.done.
  - name: import-acme
    watch: /mnt/nas/sftp/acme
    include: ['**/*.csv']
    ready: { marker: '{name}.done' }
    # Put your own importer here. It should ignore a $PATHLOCK_JOB_ID that it has imported before.
    run: &importer [./import-csv.sh, '{path}', /mnt/nas/imported]
    timeout: 10m
    retry: { attempts: 3, backoff: 1s }
    onSuccess: { moveTo: '/mnt/nas/archive/acme/{date}' }
    onFailure: { moveTo: /mnt/nas/failed/acme }

  # This one sends no marker, so a file counts as complete once it has stopped changing.
  - name: import-globex
    watch: /mnt/nas/sftp/globex
    include: ['**/*.csv']
    ready: { stableFor: 2s } # longer than the longest pause in an upload
    run: *importer
    timeout: 10m
    retry: { attempts: 3, backoff: 1s }
    onSuccess: { moveTo: '/mnt/nas/archive/globex/{date}' }
    onFailure: { moveTo: /mnt/nas/failed/globex }
