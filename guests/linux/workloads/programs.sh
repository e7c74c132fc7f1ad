#!/bin/busybox sh
# programs.sh NAME COUNT [THREADS [ROUNDS]]: runs a workload, whose files are in the folder NAME
# beside this. ROUNDS makes some work for longer on the same heap.
#
# What it prints depends only on its arguments, so the same call on the build machine checks it.
# The static busybox runs it, so that no added program takes the place of a utility.

set -e -o pipefail
export LC_ALL=C
files=${0%/*}/$1 count=$2 threads=${3:-1} rounds=${4:-1}
scratch=${TMPDIR:-/tmp}/workload
rm -rf "$scratch"
mkdir "$scratch"
cd "$scratch"

# One of Debian's programs, with its own C library and not the guest's.
debian() {
    program=$1
    shift
    "$files/ld.so" --library-path "$files" "$files/$program" "$@"
}

# COUNT files, taken in turn from zlib's example programs.
compile() {
    while true; do
        for source in "$files"/*.i; do
            [ $((count -= 1)) -ge 0 ] || return 0
            # The collector's thresholds would otherwise follow the size of memory.
            debian cc1 -fpreprocessed -quiet -w -O2 -o out.s \
                --param ggc-min-expand=100 --param ggc-min-heapsize=131072 - <"$source"
            md5sum out.s
        done
    done
}

# COUNT rounds of the pipelines and command substitutions that a configure script is made of.
script() {
    for round in $(seq "$count"); do
        mkdir "part$round"
        seq "$round" $((round + 40)) | sed 's/$/ apples/' | sort -r >"part$round/list"
        lines=$(grep -c 1 "part$round/list")
        first=$(head -n 1 "part$round/list" | cut -d ' ' -f 1)
        env expr "$lines" + "$first" >>totals
        awk '{ sum += $1 } END { print sum }' "part$round/list" | tr 0-9 a-j >>totals
        rm -r "part$round"
    done
    md5sum totals
}

mincost() {
    "$files/graphs" mincost "$count" 6
}

bzip2() {
    debian bzip2 -9 <"$files/text" >packed
    debian bzip2 -d <packed | cmp - "$files/text"
    md5sum packed
}

perl() {
    PERL_HASH_SEED=1 debian perl "${files%/*}/words.pl" "$count"
}

sqlite() {
    sed "s/ROWS/$count/g" "${files%/*}/orders.sql" | debian sqlite3 -bail orders.db
}

randomaccess() {
    "$files/hpcc" randomaccess "$count"
}

fft() {
    "$files/hpcc" fft "$count"
}

# The group `large`.

kvstore() {
    "$files/store" "$count" $((3 * rounds))
}

bfs() {
    "$files/graphs" search "$count" $((6 * rounds))
}

# The solver stops at a number of conflicts. If it finds a solution first, its status is 10.
sat() {
    debian cadical -n -c $((100 * rounds)) "$files/formula" >log || [ $? = 10 ]
    awk '/^c (conflicts|decisions|propagations):/ { print $2, $3 }' log
}

# A Bloom filter keeps the k-mers that occur only once out of the table.
kmers() {
    debian jellyfish count -m 21 -s $((count / 2 + 1000)) --bf-size $((count * 48)) --bf-fp 0.001 \
        -o counts "$files/genome.fa" "$files/reads.fa"
    debian jellyfish histo counts
}

suffixtree() {
    for _ in $(seq "$rounds"); do set -- "$@" "$files/reads.fa"; done
    debian mummer -mum -l 20 "$files/genome.fa" "$@" 2>log | md5sum
}

partition() {
    debian gpmetis -nooutput "$files/mesh" 8 | grep Edgecut
}

svm() {
    debian liblinear-train -s 1 -v 2 "$files/examples" | grep -E 'Objective|Accuracy'
}

perfecthash() {
    debian cmph -g -a bdz -s 1 -m function "$files/keys"
    md5sum function
}

# The group `parallel`.

pigz() {
    debian pigz -n -p "$threads" <"$files/text" | md5sum
}

zstd() {
    debian zstd -q -9 -T"$threads" -B512K <"$files/text" | md5sum
}

mergesort() {
    debian sort --parallel="$threads" -S $((count / 5 + 1024))K "$files/keys" | md5sum
}

align() {
    debian minimap2 -x sr -c -t "$threads" "$files/genome.fa" "$files/reads.fa" 2>log | md5sum
}

suffixtree32() {
    suffixtree
}

# The group `unseen`.

xz() {
    debian xz -6 <"$files/text" >packed
    debian xz -d <packed | cmp - "$files/text"
    md5sum packed
}

# Counts the distinct pairs of neighbouring words.
mawk() {
    debian mawk -v RS=' ' '!pairs[last " " $0]++ { n++ } { last = $0 } END { print n }' "$files/text"
}

# COUNT moves of a game against itself.
gnugo() {
    debian gnugo --benchmark "$count" --seed 1 --level 4 -o game >log 2>&1
    grep -o ';[BW]\[..\]' game
}

# COUNT targets, each of which takes a shell and a pipeline.
make() {
    debian make -s -f "${files%/*}/parts.mk" SHELL="$(which sh)" COUNT="$count"
}

lua() {
    debian lua5.4 "${files%/*}/accounts.lua" "$count"
}

"${1%-long}"
