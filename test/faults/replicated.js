import { Cluster, sql } from '../support/cluster.js';
import { until } from '../support/until.js';

/** A primary with a synchronous standby, which is what keeps rules' effects to once across a failover. */
export class ReplicatedDatabase {
  static async create(withStandby) {
    const database = new ReplicatedDatabase();
    database.primary = await Cluster.create({ wal_keep_size: '256MB' });
    database.url = await database.primary.createDatabase();
    if (withStandby) await database.#addStandby();
    return database;
  }

  async crash() {
    await this.primary.stop('SIGQUIT');
    await this.primary.start();
  }

  async failOver(redirect) {
    await this.primary.destroy();
    this.url = this.url.replace(`:${this.primary.port}`, `:${this.standby.port}`);
    [this.primary, this.standby] = [this.standby, undefined];
    redirect(this.primary.port);
    await this.primary.promote();
    await this.#addStandby();
  }

  async destroy() {
    await Promise.all([this.primary.destroy(), this.standby?.destroy()]);
  }

  async #addStandby() {
    const admin = (text) => sql(this.primary.adminUrl(), text);
    this.standby = await this.primary.standby();
    await admin(`alter system set synchronous_standby_names = '*'`);
    await admin('select pg_reload_conf()');
    const [{ lsn }] = await admin('select pg_current_wal_lsn() as lsn');
    await until(
      'the standby has caught up',
      async () =>
        (await admin(`select from pg_stat_replication where sync_state = 'sync' and flush_lsn >= '${lsn}'`)).length,
    );
  }
}
