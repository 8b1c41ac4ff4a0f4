# What `npm run demo` gives to each of its three agents. Paths start at this file's folder.
scanEvery: 1s
rules:
  # Each order that lands in the inbox is appended to the ledger once, by whichever agent gets to it.
  - name: ledger
    watch: share/inbox
    ready: { stableFor: 200ms }
    mergeInto: share/ledger.log
    onSuccess: delete

  # Each edit of a list is sorted once. No agent takes another's result for a new edit.
  - name: sort
    watch: share/lists
    include: ['**/*.txt']
    ready: { stableFor: 200ms }
    update: [sort]
