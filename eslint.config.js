import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

/** A folder of src/ imports only from the rows below its own. */
const layers = [
  ['cli'],
  ['agent', 'ui'],
  ['api', 'operate'],
  ['inspect', 'library'],
  ['runtime'],
  ['rules'],
  ['watch'],
  ['files'],
  ['locks', 'queue'],
  ['share'],
  ['db'],
  ['config'],
  ['support'],
];

const layerRules = layers.flatMap((row, depth) =>
  row.map((folder) => {
    const forbidden = layers
      .slice(0, depth + 1)
      .flat()
      .filter((other) => other !== folder);
    const regex = `^(\\.\\./)+(${[...forbidden.map((other) => `${other}/`), 'index\\.js'].join('|')})`;
    const message = `src/${folder} may import only from the layers below it.`;
    return {
      files: [`src/${folder}/**/*.{ts,tsx}`],
      rules: { 'no-restricted-imports': ['error', { patterns: [{ regex, message }] }] },
    };
  }),
);

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.{ts,cts,tsx}'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
      // Without the `await`, a folder that the function is `using` would be released while the call is under way.
      '@typescript-eslint/return-await': ['error', 'error-handling-correctness-only'],
      // A caller's own error or abort reason is passed on as it is, whatever its type.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
    },
  },
  layerRules,
);
