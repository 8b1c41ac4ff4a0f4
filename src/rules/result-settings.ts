import type { Action, RuleConfig } from '../config/config.js';

type KeysOfAny<Union> = Union extends unknown ? keyof Union : never;

/**
 * - `compared`: it changes a result, and is the same text on every host.
 * - `resolved`: it changes a result too, and the rule's own fingerprint has it in a form that every host shares.
 * - `local`: hosts may differ in it.
 */
type Role = 'compared' | 'resolved' | 'local';

/** A new setting does not compile until it has a role here. */
const ROLES: Record<keyof RuleConfig | KeysOfAny<Action>, Role> = {
  skipExisting: 'compared',
  lateWritesMs: 'compared',
  allowEmpty: 'compared',
  retry: 'compared',
  giveUpOn: 'compared',
  removeEmptyFolders: 'compared',
  initial: 'compared',
  format: 'compared',
  ifExists: 'compared',

  unit: 'resolved',
  watch: 'resolved',
  include: 'resolved',
  exclude: 'resolved',
  stableForMs: 'resolved',
  marker: 'resolved',
  order: 'resolved',
  onSuccess: 'resolved',
  onFailure: 'resolved',
  expect: 'resolved',
  timezone: 'resolved',
  sharedArchives: 'resolved',
  action: 'resolved',
  kind: 'resolved',
  program: 'resolved',
  target: 'resolved',
  output: 'resolved',

  name: 'local',
  renamedFrom: 'local',
  concurrency: 'local',
  totalConcurrency: 'local',
  timeoutMs: 'local',
  onFailureRun: 'local',
  quietForMs: 'local',
  maxWaitMs: 'local',
  // These two name things on the host, and the first may hold secrets.
  env: 'local',
  cwd: 'local',
};

export function resultSettingsOf(config: RuleConfig): unknown[] {
  const settings: Partial<Record<string, unknown>> = { ...config, ...config.action };
  return Object.entries(ROLES).flatMap(([name, role]) => (role === 'compared' ? [[name, settings[name]]] : []));
}
