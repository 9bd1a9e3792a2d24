// Package launch tests how the ranks of a job are started and ended, by hcarun and by Hydra.
package launch
