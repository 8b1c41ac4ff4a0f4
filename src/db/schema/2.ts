export const schema2 = `
-- Commits that somebody other than their writer has proved to have landed.
create table pathlock.publications (
  attempt text primary key,
  at timestamptz not null default now()
);

-- The attempts that a rule may still ask about.
create view pathlock.intended_attempts as select intent->>'id' as attempt from pathlock.history where intent is not null;

-- Writes in progress under the lock on another path. The next holder of that lock evicts them.
create table pathlock.guarded_writes (
  lock_key bigint,
  attempt text,
  share_id uuid not null,
  path text not null,
  folder_inode text not null,
  primary key (lock_key, attempt)
);
create index guarded_writes_attempt on pathlock.guarded_writes (attempt);

-- Where each host has found each share. A copy of a share has the same id, but its marker is another file.
create table pathlock.share_folders (
  share_id uuid,
  host text,
  root text,
  marker_inode text not null,
  marker_changed_ms bigint not null,
  noted_at timestamptz not null default now(),
  primary key (share_id, host, root)
);
`;
