CREATE TABLE public.postern_offsets (
    group_id text NOT NULL,
    topic text NOT NULL,
    partition_id integer NOT NULL,
    next_offset bigint NOT NULL,
    metadata text DEFAULT ''::text NOT NULL,
    topic_id uuid,
    owner bigint,
    CONSTRAINT postern_offsets_next_offset_check CHECK ((next_offset >= 0))
);
COMMENT ON TABLE public.postern_offsets IS 'postern format 1';
INSERT INTO public.postern_offsets VALUES ('bank', 'stored-0.1.0', 0, 5, 'postern1:BQAAAAICyhiupA', '1efbbb77-c8d4-402c-9b67-0b8f756c0df7', 6928421474346282562);
INSERT INTO public.postern_offsets VALUES ('bank', 'stored-0.1.0', 1, 400, '', '1efbbb77-c8d4-402c-9b67-0b8f756c0df7', 4668312514203723735);
INSERT INTO public.postern_offsets VALUES ('bank', 'stored-0.1.0', 2, 4, '', '1efbbb77-c8d4-402c-9b67-0b8f756c0df7', 2684574286679951848);
ALTER TABLE ONLY public.postern_offsets
    ADD CONSTRAINT postern_offsets_pkey PRIMARY KEY (group_id, topic, partition_id);
