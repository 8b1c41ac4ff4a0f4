import fs from 'node:fs';
import path from 'node:path';
import { expect, inject } from 'vitest';
import { parseAllDocuments, parseDocument } from 'yaml';
import { loadConfig } from '../../dist/config/load.js';
import { PROJECT } from '../support/child.js';
import { freePort, isRoot } from '../support/cluster.js';
import { codeBlocks } from '../support/docs.js';
import { test, until } from '../support/world.js';
import { buildImage, IMAGE } from './dockerfile.js';

const PROBES = { livenessProbe: '/livez', readinessProbe: '/readyz' };

const objects = parseAllDocuments(fs.readFileSync(`${PROJECT}/deploy/kubernetes.yaml`, 'utf8')).map((each) =>
  each.toJS(),
);
const objectOf = (kind, name) => objects.find((each) => each.kind === kind && each.metadata.name === name);
const pod = objectOf('Deployment', 'pathlock').spec.template.spec;
const [container] = pod.containers;
const volumeWith = (source) => pod.volumes.find((volume) => volume[source]);
const mountOf = (source) => container.volumeMounts.find(({ name }) => name === volumeWith(source).name).mountPath;
const [[configName, configText]] = Object.entries(objectOf('ConfigMap', volumeWith('configMap').configMap.name).data);
const configFile = `${mountOf('configMap')}/${configName}`;
const share = mountOf('persistentVolumeClaim');
const { runAsUser: uid, runAsGroup: gid } = pod.securityContext;
const pageCommands = codeBlocks('docs/containers.md', 'sh').join('');

test('the manifest agrees with its config, the Dockerfile and the page', ({ world }) => {
  const { rules, metrics, drainTimeoutMs } = loadConfig(world.write('../config.yaml', configText));
  const claim = objectOf('PersistentVolumeClaim', volumeWith('persistentVolumeClaim').persistentVolumeClaim.claimName);
  expect(objectOf('PersistentVolume', claim.spec.volumeName).spec, 'the share is on NFS').toHaveProperty('nfs');
  for (const place of rules.flatMap(({ watch, action }) => [watch, action.place]))
    expect(place, "a rule's path is on the share").toMatch(new RegExp(`^${share}/`));
  expect(IMAGE.argv.at(-1), 'the image finds the config').toBe(configFile);
  expect(mountOf('emptyDir'), 'temporary files have a place').toBe('/tmp');

  expect(metrics.host, 'the kubelet can reach the port').toBe('0.0.0.0');
  for (const [probe, probed] of Object.entries(PROBES)) {
    const { httpGet } = container[probe];
    expect(httpGet.path, probe).toBe(probed);
    expect(container.ports.find(({ name }) => name === httpGet.port).containerPort, probe).toBe(metrics.port);
  }
  expect(1000 * pod.terminationGracePeriodSeconds, 'the drain ends first').toBeGreaterThan(drainTimeoutMs + 10_000);

  expect(uid, 'the user is not root').toBeGreaterThan(0);
  expect(IMAGE.user).toBe(`${uid}:${gid}`);
  const { name, key } = container.env.find((each) => each.name === 'PATHLOCK_DATABASE_URL').valueFrom.secretKeyRef;
  expect(pageCommands).toContain(`secret generic ${name} --from-file=${key}=`);
  expect(pageCommands).toContain(`docker build -t ${container.image} `);
});

/** Puts the pod's mounts into a built image. Gives the way to start a command in it, with its paths below `root`. */
function makePod(world, root, port) {
  const inRoot = (text) => text.replaceAll(share, root + share).replaceAll(configFile, root + configFile);
  const config = parseDocument(inRoot(configText));
  config.set('metrics', { host: '127.0.0.1', port });
  world.write(root + configFile, String(config));
  world.mkdir(root + share);
  if (isRoot) fs.chownSync(root + share, uid, gid);
  const basePath = `${path.dirname(inject('publicCli')[0])}:/usr/bin:/bin`;
  const env = { PATH: root + IMAGE.path.replace('$PATH', basePath), HOME: '/', PATHLOCK_CONFIG: root + configFile };
  const asUser = isRoot ? ['setpriv', `--reuid=${uid}`, `--regid=${gid}`, '--clear-groups'] : [];
  return (argv, wrapper = []) => world.spawn([...wrapper, ...asUser, ...argv.map(inRoot)], { cwd: root, env });
}

test("the Dockerfile's steps give an agent that runs the manifest's config", async ({ world }) => {
  const [root, port] = [buildImage(world.top), await freePort()];
  const start = makePod(world, root, port);
  const statusOf = (probe) =>
    fetch(`http://127.0.0.1:${port}${PROBES[probe]}`).then(
      ({ status }) => status,
      () => undefined,
    );
  expect(await start(['pathlock', 'config', 'check']).done).toMatchObject({ status: 0, stderr: '' });

  // `unshare` passes no signal on, so the agent is signalled by its own pid.
  const agent = start(IMAGE.argv, isRoot ? ['unshare', '--pid', '--fork', '--mount-proc'] : []);
  const childOf = ({ pid }) => Number(fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'));
  const pid = isRoot ? await until('it has been forked', () => childOf(agent)) : agent.pid;
  world.defer(() => agent.isRunning && process.kill(pid, 'SIGKILL'));
  await until('it says that it is not ready', async () => (await statusOf('readinessProbe')) === 503);
  expect(await statusOf('livenessProbe')).toBe(200);

  for (const [, command] of pageCommands.matchAll(/^kubectl exec \S+ -- (.*)/gm))
    expect(await start(command.split(' ')).done, command).toMatchObject({ status: 0 });
  await until('it is ready', async () => (await statusOf('readinessProbe')) === 200);

  const ledger = `${root}${share}/ledgers/all.log`;
  world.write(`${root}${share}/inbox/1.txt`, 'order 1\n');
  await until('it is merged', () => world.read(ledger) === 'order 1\n');
  expect(fs.statSync(ledger).uid, "the ledger's owner").toBe(isRoot ? uid : process.geteuid());
  process.kill(pid, 'SIGTERM');
  expect(await agent.exited, agent.stderr).toBe(0);
});
