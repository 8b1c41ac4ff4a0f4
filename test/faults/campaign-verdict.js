import fs from 'node:fs';
import { openShare } from '../../dist/index.js';
import { check } from '../support/checker.js';
import { until } from '../support/until.js';

/** Waits for a campaign's agents to catch up, and then checks every history against what the server holds. */
export async function judge(campaign, inboxes) {
  const { stored } = campaign;
  const read = (file) =>
    fs.existsSync(`${stored}/${file}`) ? fs.readFileSync(`${stored}/${file}`, 'utf8') : undefined;
  const leftIn = (inbox) => {
    try {
      return fs.readdirSync(`${stored}/${inbox}`, { recursive: true }).filter((entry) => /^\d|taken\//.test(entry));
    } catch {
      return ['(changing)'];
    }
  };
  const left = () => inboxes.flatMap((inbox) => leftIn(inbox).map((entry) => `${inbox}/${entry}`));
  await until('the agents have caught up', () => campaign.accident || left().length === 0, 120_000).catch((error) => {
    const logs = campaign.hosts.map(({ agent }) => agent.stderr.slice(-2000)).join('\n');
    throw new Error(`${error.message}. ${left().length} files are left, such as ${left().slice(0, 5)}\n${logs}`);
  });
  const strays = campaign.hosts.flatMap(({ view }) => view.strays);
  if (strays.length > 0) throw new Error(`written to a bare mount point: ${strays}`);

  // A killed writer's last line may be cut short.
  const history = campaign.historyFiles().flatMap((file) =>
    fs
      .readFileSync(file, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line)),
  );
  // What a writer had hidden or committed when it died is put right by the file's next user.
  const share = await openShare(campaign.root, { database: campaign.database.url });
  for (const file of new Set(history.map((event) => event.file))) await share.update(file, () => undefined);
  await share.close();

  /** The files of a folder, under each name that it has been given. */
  const filesIn = (folder) =>
    fs
      .readdirSync(stored)
      .filter((name) => name.split('.')[0] === folder)
      .flatMap((name) =>
        fs.readdirSync(`${stored}/${name}`).flatMap((file) => (file[0] === '.' ? [] : read(`${name}/${file}`))),
      );
  const deliveries = (inbox) =>
    Array.from({ length: campaign.delivered }, (_, index) => index)
      .filter((index) => inboxes[index % inboxes.length] === inbox)
      .map((index) => ({ file: inbox, value: String(index), outcome: 'acknowledged', start: 0, end: Infinity }));
  const ledgers = { inbox: filesIn('ledgers').join(''), uploads: read('uploads.log') };
  return {
    updates: {
      ...check(history, read),
      fromPython: history.filter(({ value, outcome }) => outcome === 'acknowledged' && value.includes('python')).length,
    },
    merges: check([...deliveries('inbox'), ...deliveries('uploads')], (inbox) => ledgers[inbox]),
    archivals: check(deliveries('uploads'), () => filesIn('archive').join('')),
    outputs: check(deliveries('scans'), () => filesIn('out').join('')),
  };
}
