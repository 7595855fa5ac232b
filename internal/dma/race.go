//go:build amd64 && race

package dma

const detectsRaces = true
