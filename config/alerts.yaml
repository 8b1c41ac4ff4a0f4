# yaml-language-server: $schema=./config.schema.json
# Be told. One host sends each alert, with its text on stdin: for a file that has failed, and for a day without any.
rules:
  - name: orders
    watch: /mnt/nas/orders
    run: [./import-csv.sh, '{path}', /mnt/nas/imported]
    retry: { attempts: 5, backoff: 1m, giveUpOn: [65] } # the importer exits with 65 if the file itself is bad
    onSuccess: delete
    onFailure:
      moveTo: /mnt/nas/rejected
      run: [logger, --tag, '{name}'] # or [mail, -s, 'Rejected: {name}', root]
    expect:
      every: 26h
      run: [logger, --tag, orders]
