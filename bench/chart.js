import fs from 'node:fs';
import { figure } from './measure.js';

const [LEFT, WIDTH, ROW] = [150, 400, 22];

/** Draws groups of bars, each group to its own scale. `groups` maps a title to { name: rate }. */
export function drawChart(file, groups) {
  let y = 0;
  const parts = Object.entries(groups).flatMap(([title, rates]) => {
    const most = Math.max(...Object.values(rates));
    const heading = `<text x="12" y="${(y += 32)}" font-weight="bold">${title}</text>`;
    const bars = Object.entries(rates)
      .sort(([, a], [, b]) => b - a)
      .map(([name, rate]) => {
        const width = Math.max((rate / most) * WIDTH, 1).toFixed(1);
        y += ROW;
        return `<text x="${LEFT - 8}" y="${y}" text-anchor="end">${name}</text>
<rect x="${LEFT}" y="${y - 13}" width="${width}" height="16" fill="${name === 'pathlock' ? '#1f6feb' : '#9aa4af'}"/>
<text x="${LEFT + Number(width) + 6}" y="${y}">${figure(rate)}</text>`;
      });
    return [heading, ...bars];
  });
  const size = `width="${LEFT + WIDTH + 70}" height="${y + 18}"`;
  fs.writeFileSync(
    file,
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13">\n<rect ${size} fill="#fff"/>\n${parts.join('\n')}\n</svg>\n`,
  );
}
