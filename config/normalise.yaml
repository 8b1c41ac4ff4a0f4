# yaml-language-server: $schema=./config.schema.json
# Normalise in place. Each edited file is rewritten once, and no agent takes the result for a new edit.
rules:
  - name: tidy
    watch: /mnt/nas/state
    include: ['**/*.json']
    update: [jq, --sort-keys, .] # old content on stdin, new content from stdout
