import fs from 'node:fs';
import path from 'node:path';
import picomatch from 'picomatch';
import { globSync } from 'tinyglobby';
import { PathlockError } from '../support/errors.js';
import { type KeyPath, readYamlFile, type YamlFile } from './yaml-file.js';

/** Where a rule was typed. */
export interface RuleSource {
  file: string;
  yaml: YamlFile;
  /** The way to the rule in that file. */
  keys: KeyPath;
}

/** Finds the files that `rulesFrom` names. A folder with none in it is normal, but one that is missing is a mistake. */
export function findRuleFiles(patterns: string[], configFile: string): string[] {
  const files = patterns.flatMap((pattern) => {
    const { base, glob } = picomatch.scan(pattern);
    const start = path.resolve(path.dirname(configFile), base);
    if (fs.existsSync(start))
      return glob ? globSync(glob, { cwd: start, absolute: true, expandDirectories: false }).sort() : start;
    throw new PathlockError('BAD_CONFIG', `${configFile}: rulesFrom: there is no ${start}`, {
      hint: 'Create it, or correct the pattern.',
      path: start,
    });
  });
  return [...new Set(files)].filter((file) => file !== path.resolve(configFile));
}

/** A file has one rule, a list of them, or a list under `rules`. */
export function readRuleFile(file: string): { value: unknown; source: RuleSource }[] {
  const yaml = readYamlFile(file);
  const isUnderKey = Object.keys(yaml.value ?? {}).join() === 'rules';
  const [top, keys] = isUnderKey ? [(yaml.value as { rules: unknown }).rules, ['rules']] : [yaml.value, []];
  if (!Array.isArray(top)) return top ? [{ value: top, source: { file, yaml, keys } }] : [];
  return top.map((value: unknown, index) => ({ value, source: { file, yaml, keys: [...keys, index] } }));
}
