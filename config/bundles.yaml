# yaml-language-server: $schema=./config.schema.json
# A folder as one delivery. Once a subfolder has its _SUCCESS file, one host loads it, and it is archived whole.
rules:
  - name: exports
    watch: /mnt/nas/drops
    unit: folder
    ready: { marker: _SUCCESS }
    # Put your own loader here. {path} is the folder.
    run: [tar, --create, --file, '/mnt/nas/packed/{name}.tar', --directory, '{path}', .]
    onSuccess: { moveTo: /mnt/nas/loaded }
    onFailure: { moveTo: /mnt/nas/rejected }
