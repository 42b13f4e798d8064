package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strconv"
	"time"
)

// A target is a goal, and what this run makes of it.
type target struct {
	work, goal, measured string
	met                  bool
}

// A ratio is a bar of the chart.
type ratio struct {
	work         string
	ours, theirs time.Duration
}

func (r ratio) speedUp() float64 {
	return float64(r.theirs) / float64(r.ours)
}

func (r ratio) String() string {
	return fmt.Sprintf("%s against %s", duration(r.ours), duration(r.theirs))
}

// faster records that ours should be so many times as fast as theirs; with 0, only how the two compare.
func (g *group) faster(work string, times float64, ours, theirs *row) {
	if theirs != nil {
		g.cheaper(work, times, ours.median(), theirs.median())
	}
}

func (g *group) cheaper(work string, times float64, ours, theirs time.Duration) {
	r := ratio{work, ours, theirs}
	g.ratios = append(g.ratios, r)
	if times > 0 {
		measured := fmt.Sprintf("%s×: %s", digits(r.speedUp()), r)
		g.targets = append(g.targets, target{work, fmt.Sprintf("%g× or more", times), measured, r.speedUp() >= times})
	}
}

// within records that ours should take no more than so many times the floor.
func (g *group) within(work string, times float64, ours, floor *row) {
	r := ratio{work, ours.median(), floor.median()}
	measured := fmt.Sprintf("%s×: %s", digits(1/r.speedUp()), r)
	g.targets = append(g.targets, target{work, fmt.Sprintf("%g× or less", times), measured, 1/r.speedUp() <= times})
}

func printHeading(name string) {
	fmt.Printf("\n| %s | Runs | Median | p99 | Caller's CPU | Server's CPU | Peak memory |\n", name)
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|")
}

func printRow(r *row) {
	var server, peak string
	if r.serverCPU != nil {
		server = duration(r.each(r.server))
	}
	if r.peakBytes != nil && r.peakBytes() > 0 {
		peak = megabytes(r.peakBytes())
	}
	fmt.Printf("| %s | %d | %s | %s | %s | %s | %s |\n",
		r.name, len(r.times), duration(r.median()), duration(r.percentile(99)), duration(r.each(r.caller)), server, peak)
}

func printTargets(targets []target) {
	fmt.Println("\n| Work | Target | Measured | Met |\n|---|---|---|---|")
	for _, t := range targets {
		fmt.Printf("| %s | %s | %s | %s |\n", t.work, t.goal, t.measured, map[bool]string{true: "yes", false: "**no**"}[t.met])
	}
}

func duration(d time.Duration) string {
	switch {
	case d >= time.Second:
		return digits(d.Seconds()) + " s"
	case d >= time.Millisecond:
		return digits(d.Seconds()*1e3) + " ms"
	default:
		return digits(d.Seconds()*1e6) + " µs"
	}
}

func megabytes(count int) string {
	return digits(float64(count)/1e6) + " MB"
}

// digits rounds to three significant ones.
func digits(number float64) string {
	rounded := must(strconv.ParseFloat(strconv.FormatFloat(number, 'g', 3, 64), 64))
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// drawChart draws speed-ups on a logarithmic scale: wins to the right of the axis, losses to its left.
func drawChart(ratios []ratio) []byte {
	const width, axis, decade, line, top = 980, 590, 60, 22, 44
	var svg bytes.Buffer
	height := top + line*len(ratios)
	draw := func(format string, arguments ...any) { fmt.Fprintf(&svg, format+"\n", arguments...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`, width, height)
	draw(`<rect width="100%%" height="100%%" fill="white"/>`)
	draw(`<text x="8" y="18" font-weight="bold">How many times as fast policyc is, with the RPC included</text>`)
	for power := -2; power <= 3; power++ {
		x := axis + power*decade
		draw(`<path d="M%d 24V%d" stroke="#ddd"/><text x="%d" y="18" text-anchor="middle">%g×</text>`, x, height, x, math.Pow10(power))
	}
	for i, r := range ratios {
		y, length, colour := top+i*line, decade*math.Log10(r.speedUp()), "#2a7ab0"
		if length < 0 {
			colour = "#c8553d"
		}
		draw(`<text x="8" y="%d">%s</text>`, y, html.EscapeString(r.work))
		draw(`<path d="M%d %dh%.0f" stroke="%s" stroke-width="14"/>`, axis, y-4, length, colour)
		draw(`<text x="%.0f" y="%d">%s×: %s</text>`, axis+max(length, 0)+6, y, digits(r.speedUp()), r)
	}
	draw(`</svg>`)
	return svg.Bytes()
}
