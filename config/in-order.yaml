# yaml-language-server: $schema=./config.schema.json
# In order. Each bank's files are applied one at a time over all hosts, 2 before 10, while the banks run side by side.
# A file that fails holds back its bank until you mend it, retry it or delete it.
rules:
  - name: statements
    watch: /mnt/nas/banks
    order: { by: name, per: '{reldir}' }
    mergeInto: '/mnt/nas/books/{reldir}.log'
    onSuccess: delete
    onFailure: { moveTo: /mnt/nas/rejected }
