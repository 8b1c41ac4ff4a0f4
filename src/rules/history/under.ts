/** True of the share-relative `column` when it is at or below $2. The empty path is the whole share. */
export const underSql = (column: string): string => `($2 = '' or ${column} = $2 or starts_with(${column}, $2 || '/'))`;
