# yaml-language-server: $schema=./config.schema.json
# Rebuild after a burst. However many packages land or leave, one host rebuilds once, under the
# folder's lock. A package that lands during the rebuild causes one more.
rules:
  - name: repository
    watch: /mnt/nas/repo
    include: ['**/*.rpm'] # this also keeps the rebuild's own files from counting as changes
    batch: { quietFor: 3s, maxWait: 5m }
    # For a real repository: [createrepo_c, --update, '{dir}']
    run: [sh, -c, 'cd "$1" && find . -iname "*.rpm" -exec sha256sum {} + > .sums && mv .sums SHA256SUMS', sh, '{dir}']
