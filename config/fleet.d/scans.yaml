name: compress-scans
renamedFrom: scans # keeps that rule's history, so no file is handled again
watch: ${NAS:-/mnt/nas}/scans
run: [gzip, --stdout, '{path}']
output: ${NAS:-/mnt/nas}/compressed/{relpath}.gz
concurrency: { perHost: 2, total: 3 } # as for a tool with three licences
