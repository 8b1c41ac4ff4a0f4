import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { basename, dirname, join } from 'node:path';
import { variable } from '../../config/environment.js';
import { refuseEmptying } from '../../files/edit.js';
import { etagOf, preconditionFor, readInto } from '../../files/etag.js';
import { editFromStream, Spool } from '../../files/spool.js';
import { missingFolder } from '../../share/paths.js';
import { fileError } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { note } from '../output.js';
import { type WaitFlags, withShare } from '../with-share.js';

interface Flags extends WaitFlags {
  check?: string;
  allowEmpty?: boolean;
}

/** A person may take hours, so nothing is locked or connected while the editor runs. Their copy goes only once it is committed. */
export async function edit(path: string, flags: Flags): Promise<void> {
  const original = new Spool();
  let etag: string | undefined;
  await withShare(path, flags, async (share, file) => {
    etag = (await readInto(share, file, original))?.etag;
    if (etag === undefined && !fs.existsSync(dirname(file))) throw missingFolder(file, dirname(file));
  });
  const folder = fs.mkdtempSync(join(os.tmpdir(), 'pathlock-edit-'));
  const copy = join(folder, basename(path));
  await fs.promises.writeFile(copy, original.chunks());
  const before = await etagOf(original.chunks());
  const isUntouched = async (): Promise<boolean> =>
    !fs.existsSync(copy) || (await etagOf(fs.createReadStream(copy))) === before;

  try {
    do runShell(variable('VISUAL') ?? variable('EDITOR') ?? 'vi', copy, 'inherit');
    while (!(await isUntouched()) && needsAnotherGo(copy, flags));
    if (await isUntouched())
      return note(`${path} is unchanged. An editor that opens a window has to be told to wait, as with code --wait`);
    if (!flags.allowEmpty)
      refuseEmptying(path, original.size, fs.statSync(copy).size, 'Add --allow-empty if that is intended.');
    const precondition = preconditionFor(path, etag === undefined ? { ifNoneMatch: '*' } : { ifMatch: etag });
    await withShare(path, flags, ({ editor }, file, options) =>
      editFromStream(editor, file, 'replace', fs.createReadStream(copy), { ...options, precondition }),
    );
    fs.rmSync(folder, { recursive: true });
  } catch (error) {
    if (!(await isUntouched())) note(`your version is kept in ${copy}`);
    throw fileError('CANNOT_OPEN', 'read', copy, error);
  } finally {
    // An editor that was killed may have left unsaved work in a swap file beside the copy.
    if (
      fs.existsSync(folder) &&
      fs.readdirSync(folder).every((name) => name === basename(copy)) &&
      (await isUntouched())
    )
      fs.rmSync(folder, { recursive: true });
  }
}

/** Runs the check. Where nobody is there to mend the copy, a failure is thrown. */
function needsAnotherGo(copy: string, { check }: Flags): boolean {
  if (check === undefined) return false;
  const input = fs.openSync(copy, 'r');
  try {
    runShell(check, copy, input);
    return false;
  } catch (error) {
    const ask =
      'printf "pathlock: the check has failed. Edit it again? [Y/n] " >&2; read -r answer && case $answer in [nN]*) exit 1; esac';
    if (process.stdin.isTTY && spawnSync('/bin/sh', ['-c', ask], { stdio: 'inherit' }).status === 0) return true;
    throw error;
  } finally {
    fs.closeSync(input);
  }
}

/** The file is the command's last argument, and `$1` for one that places it by itself. */
function runShell(command: string, file: string, stdin: 'inherit' | number): void {
  // Ctrl-C and Ctrl-\ are for the editor, and must not end the shell around it.
  const script = `trap : INT QUIT; ${command}${/\$\{?[1@]/.test(command) ? '' : ' "$1"'}`;
  const { status, signal } = spawnSync('/bin/sh', ['-c', script, 'sh', file], { stdio: [stdin, 'inherit', 'inherit'] });
  if (status !== 0)
    throw new PathlockError('COMMAND_FAILED', `${command} exited with ${status ?? signal}`, {
      hint: 'Nothing was written.',
    });
}
