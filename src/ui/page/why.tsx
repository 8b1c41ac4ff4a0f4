import type { JSX } from 'preact';
import type { Explanation } from '../../inspect/why.js';
import { printable } from '../../support/text.js';
import { readAgain, useView } from './api.js';
import { linkTo } from './route.js';
import { Output, PathLink, sentence, TroubleNote } from './text.js';

export function WhyBox(): JSX.Element {
  const ask = (event: SubmitEvent): void => {
    event.preventDefault();
    const link = linkTo('why', {
      path: (new FormData(event.currentTarget as HTMLFormElement).get('path') as string).trim(),
    });
    if (location.hash === link) readAgain();
    else location.hash = link;
  };
  return (
    <form role="search" onSubmit={ask}>
      <input
        name="path"
        required
        aria-label="The path of a file or a folder"
        placeholder="The path of a file or a folder"
        spellcheck={false}
      />
      <button>Why?</button>
    </form>
  );
}

/** It opens the share and may read the file, so it is answered once and not kept up to date. */
export function Why({ path }: { path: string }): JSX.Element {
  const { data, at, trouble } = useView('why', { path }, { live: false });
  return (
    <>
      <div class="heading">
        <div>
          <h1 class="path">{printable(path)}</h1>
          {at && <p class="quiet">As it was at {at.toLocaleTimeString()}</p>}
        </div>
        <button onClick={readAgain}>Ask again</button>
      </div>
      {trouble ? <TroubleNote trouble={trouble} /> : !data && <p class="none">Looking…</p>}
      {data && !trouble && (
        <ul class="card items" aria-label="Explanation">
          <li>
            <Reasons of={data} />
          </li>
          {data.files?.map((file) => (
            <li key={file.path}>
              <PathLink path={file.path} />
              <Reasons of={file} />
            </li>
          ))}
        </ul>
      )}
    </>
  );
}

function Reasons({ of: { notes, rules } }: { of: Explanation }): JSX.Element {
  return (
    <>
      {notes.map((note) => (
        <p>{sentence(note)}</p>
      ))}
      {rules.map(({ name, verdict, detail }) => (
        <>
          <p>
            <strong>Rule {printable(name)}:</strong> {printable(verdict)}
          </p>
          {detail && <Output text={detail} />}
        </>
      ))}
    </>
  );
}
