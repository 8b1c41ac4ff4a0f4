import type { RuleConfig } from '../config/config.js';

/**
 * - `compared`: it changes a result, and is the same text on every host.
 * - `resolved`: it changes a result too, and the rule's own fingerprint has it in a form that every host shares.
 * - `local`: hosts may differ in it.
 */
type Role = 'compared' | 'resolved' | 'local';

/** A new setting does not compile until it has a role here. */
const ROLES: Record<keyof RuleConfig, Role> = {
  skipExisting: 'compared',
  lateWritesMs: 'compared',
  allowEmpty: 'compared',
  retry: 'compared',
  giveUpOn: 'compared',
  removeEmptyFolders: 'compared',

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

  name: 'local',
  renamedFrom: 'local',
  concurrency: 'local',
  totalConcurrency: 'local',
  timeoutMs: 'local',
  onFailureRun: 'local',
  // These two name things on the host, and the first may hold secrets.
  env: 'local',
  cwd: 'local',
};

export function resultSettingsOf(config: RuleConfig): unknown[] {
  const compared = Object.entries(config).filter(([name]) => ROLES[name as keyof RuleConfig] === 'compared');
  return [...compared, config.action.resultSettings];
}
