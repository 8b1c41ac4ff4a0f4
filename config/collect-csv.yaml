# yaml-language-server: $schema=./config.schema.json
# Collect CSV. Each partner's uploads become one table a day, with one header, however a spreadsheet has saved them.
timezone: Europe/Berlin
rules:
  - name: daily
    watch: /mnt/nas/partners
    include: ['**/*.csv']
    mergeInto: '/mnt/nas/daily/{reldir}/{mtime}.csv'
    format: csv
    onSuccess: delete
    onFailure: { moveTo: /mnt/nas/rejected } # with the cause beside each file
