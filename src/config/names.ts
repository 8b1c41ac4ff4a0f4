// What a name says about its file or folder. Selection, order and bundles all ask here, so that they agree.

/** What desktops, editors and file servers leave beside other files. It is never data. */
const LITTER = [
  /^(\.DS_Store|\._.*|Icon\r|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.Trashes)$/is,
  /^(Network Trash Folder|Temporary Items)$/i,
  /^(Thumbs\.db|ehthumbs\.db|desktop\.ini|System Volume Information|\$RECYCLE\.BIN)$/i,
  /^(lost\+found|\.Trash-\d+|\.nfs[0-9a-f]{8,}|\.fuse_hidden[0-9a-f]+)$/i,
  /^(@eaDir|@Recycle|@Recently-Snapshot|\.@__thumb|#recycle|#snapshot|~snapshot)$/i,
  /^(~\$.*|\.~lock\..*#|\..*\.swp)$/is,
];

/** The endings that download and copy tools give a file until it is whole, and those of their progress files. */
export const UNFINISHED_ENDINGS = [
  ...['part', 'partial', 'filepart', 'tmp', 'temp', 'swp', 'writing', 'uploading', 'incomplete', 'inprogress'],
  ...['download', 'crdownload', 'opdownload', 'fdmdownload', 'crswap', 'ytdl', 'aria2', 'lftp-pget-status'],
  ...['!qb', '!ut', '!bt', 'bc!', '!sync', '_copying_'],
];

/** Some runs of six are more likely an ending: those of .app.config and .a.sha256, and capitals on a sidecar from macOS. */
const RSYNC = /^(?!\._.*\.[A-Z]{6}$)\.(.+)\.(?![a-z]{6}|sha\d{3})[A-Za-z0-9]{6}$/s;

/** Other names for an upload until it is whole. The group is its final name, where that can be told. */
const UNFINISHED = {
  'ProFTPD and lftp': /^\.in\.(.+?)\.?$/s,
  'Pure-FTPd': /^\.pureftpd-upload\./,
  SFTPGo: /^\.sftpgo-upload\.\w+\.(.+)$/s,
  Syncthing: /^(?:\.syncthing\.|~syncthing~)(.+)\.tmp$/s,
  Nextcloud: /^(.+)\.ocTransferId\d+\.part$/s,
  rclone: /^(.+)\.[0-9a-z]{8}\.partial$/s,
  rsync: RSYNC,
};

/** `rsync --delay-updates` gathers whole files in this subfolder, and moves them up at its end. */
export const RSYNC_HOLDING_FOLDER = '.~tmp~';
/** Spark and Hadoop write a job's parts in these, until the job commits. */
const JOB_SCRATCH = /^(_temporary|\.spark-staging-.*|\.hive-staging.*)$/s;

/** Such a file is data when it comes inside a delivered folder, but is never a delivery by itself. */
const HIDDEN_OR_BACKUP = /^(\..*|.*~|#.*#)$/s;

export const endingOf = (name: string): string => name.slice(name.lastIndexOf('.') + 1 || name.length).toLowerCase();

/** rsync's name for a file that starts with an underscore looks like a sidecar from macOS. */
const isLitter = (name: string): boolean => LITTER.some((each) => each.test(name)) && !RSYNC.test(name);

/** For a path inside a delivered folder. */
export const isInLitter = (relative: string): boolean => relative.split('/').some(isLitter);

/** The path of the file that this one would belong to as a sidecar from macOS. */
export const fileOfSidecar = (relative: string): string | undefined =>
  /^(.*\/)?\._([^/]+)$/s.exec(relative)?.slice(1).join('');

/** Whether all that lies in a folder of this name is still on its way. */
export const holdsUnfinished = (name: string): boolean => name === RSYNC_HOLDING_FOLDER || JOB_SCRATCH.test(name);

/** Whether no rule takes this name, whatever it includes. */
export const isNeverTaken = (name: string): boolean =>
  HIDDEN_OR_BACKUP.test(name) || isLitter(name) || holdsUnfinished(name);

/**
 * What an unfinished upload may be called once it is whole, the likeliest first. The list is empty if its name does not
 * tell. Gives nothing for any other name. Only the given `endings` count as unfinished.
 */
export function finalNamesOf(name: string, endings: ReadonlySet<string>): string[] | undefined {
  const ending = endingOf(name);
  const isAskedFor = UNFINISHED_ENDINGS.includes(ending) && !endings.has(ending) && !name.startsWith('.');
  if (isAskedFor || isLitter(name)) return undefined;
  const matches = Object.values(UNFINISHED).flatMap((pattern) => pattern.exec(name)?.slice(1, 2).join() ?? []);
  const plain = endings.has(ending) && name.slice(0, name.lastIndexOf('.'));
  if (plain) matches.push(plain);
  return matches.length > 0 ? matches.filter(Boolean) : undefined;
}
