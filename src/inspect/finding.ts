export interface Finding {
  check: string;
  level: 'ok' | 'warn' | 'fail';
  text: string;
  cure?: string;
}

export const ok = (check: string, text: string): Finding => ({ check, level: 'ok', text });
export const warn = (check: string, text: string, cure: string): Finding => ({ check, level: 'warn', text, cure });
export const fail = (check: string, text: string, cure: string): Finding => ({ check, level: 'fail', text, cure });
