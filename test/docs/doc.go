// Package docs tests README.md and the pages under docs/. What is done with a
// fenced block depends on its language:
//
//   - go: its lines must appear in a row, ignoring indentation and blank lines, in a
//     test, an Example with Output, or a program under examples/ that a test runs.
//   - sh: it is run by "sh -e" in an empty directory, with the commands and examples on
//     PATH and a new daemon at $HCAD_SOCKET, unless the block starts hcad itself.
//     Commands that start with go, sudo or docker, or hand go to "hcad exec", are left out.
//   - text, console, and any other: nothing.
package docs
