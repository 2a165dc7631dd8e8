import { existsSync } from "node:fs";
import { join } from "node:path";

/** The first of these that is installed. Servers are in /usr/sbin, which a user's PATH often lacks. */
export function findProgram(names) {
  const directories = [...process.env.PATH.split(":"), "/usr/sbin"];
  return names.flatMap((name) => directories.map((directory) => join(directory, name))).find(existsSync);
}

export function needProgram(names) {
  const found = findProgram(names);
  if (!found) throw new Error(`${names[0]} is missing: run tools/scripts/install-tools.sh test`);
  return found;
}
