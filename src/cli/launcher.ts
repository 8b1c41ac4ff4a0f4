// The `pathlock` bin. `lock` runs in shell loops, so it has a bundle without the other commands in it.
declare const require: (file: string) => unknown;

require(`${import.meta.dirname}/${process.argv[2] === 'lock' ? 'cli-lock' : 'cli'}.cjs`);
