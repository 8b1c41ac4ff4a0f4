import { hash } from 'node:crypto';
import fs from 'node:fs';
import { packagedFile } from '../support/package.js';

/** The whole page in one response, with a policy that lets nothing else run or load. */
export function buildDocument(): { html: string; policy: string } {
  const script = fs.readFileSync(packagedFile('dist/page/main.js'), 'utf8');
  const style = fs.readFileSync(packagedFile('dist/page/style.css'), 'utf8');
  const source = (text: string): string => `'sha256-${hash('sha256', text, 'base64')}'`;
  return {
    html: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pathlock</title>
<link rel="icon" href="data:,">
<style>${style}</style>
<body><noscript>This page needs JavaScript. pathlock status tells the same.</noscript><script>${script}</script></body>
</html>
`,
    policy: `default-src 'none'; script-src ${source(script)}; style-src ${source(style)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`,
  };
}
