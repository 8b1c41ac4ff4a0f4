import { useEffect, useState } from 'preact/hooks';

// The view is in the address's fragment, as in #rule?id=3, so that the browser's history and bookmarks work.

export type ViewName = 'overview' | 'rules' | 'rule' | 'failures' | 'queues' | 'queue' | 'locks' | 'agents' | 'why';

export interface Route {
  view: string;
  parameters: URLSearchParams;
}

export function linkTo(view: ViewName, parameters?: Record<string, string>): string {
  return parameters ? `#${view}?${new URLSearchParams(parameters)}` : `#${view}`;
}

export const linkToRule = (id: number): string => linkTo('rule', { id: String(id) });

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = (): void => setHash(location.hash);
    update();
    addEventListener('hashchange', update);
    return () => removeEventListener('hashchange', update);
  }, []);
  const [view = '', query] = hash.slice(1).split('?');
  return { view: view || 'overview', parameters: new URLSearchParams(query) };
}
