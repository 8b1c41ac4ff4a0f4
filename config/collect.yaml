# yaml-language-server: $schema=./config.schema.json
# Collect into one file. Each arrival is merged exactly once, whichever agent dies and whenever.
rules:
  # Append each file to a ledger.
  - name: ledger
    watch: /mnt/nas/inbox
    mergeInto: /mnt/nas/ledger.log
    onSuccess: delete

  # Fold each report into one JSON index. jq gets the index on stdin, and prints the new one.
  - name: index
    watch: /mnt/nas/reports
    include: ['**/*.json']
    mergeInto: /mnt/nas/index.json
    initial: '{}'
    with:
      [jq, --arg, name, '{relpath}', --slurpfile, report, '{path}', '.[$name] = ($report[0] // error("empty report"))']
    onSuccess: { moveTo: /mnt/nas/reports/indexed }
    onFailure: { moveTo: /mnt/nas/reports/rejected }
