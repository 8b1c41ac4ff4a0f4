# yaml-language-server: $schema=./config.schema.json
# One config for a fleet. Each host says in $NAS where it mounts the share, and each team keeps its rules in fleet.d.
timezone: UTC
defaults:
  timeout: 10m
  onSuccess: { moveTo: '${NAS:-/mnt/nas}/archive/{date}' }
  removeEmptyFolders: true
rulesFrom: fleet.d/*.yaml
