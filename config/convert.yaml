# yaml-language-server: $schema=./config.schema.json
# Convert on several machines. Each host takes a file whenever it has a free slot. An output appears
# whole or not at all, and the file of a host that dies goes to another.
rules:
  - name: compress
    watch: /mnt/nas/raw
    # The command's stdout becomes the output. One that writes a file gets "{output}" instead:
    #   run: [ffmpeg, -i, '{path}', '{output}']
    run: [gzip, --best, --stdout, '{path}']
    output: '/mnt/nas/compressed/{reldir}/{name}.gz'
    concurrency: 2 # on each host
    timeout: 1h
